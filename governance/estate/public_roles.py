"""Closes Carbon's tables to the roles that Supabase serves to the public.

Supabase grants those roles all that is made in the schema `public`, and anyone who has the
project's public key acts as them.
"""

from django.db import connection

from governance.estate.attach.expected import TABLES

PUBLIC_ROLES = ["anon", "authenticated"]

_REVOKES = """
    SELECT format('REVOKE ALL ON %%s FROM %%I CASCADE', made.oid::regclass, rolname)
    FROM pg_class made, pg_roles
    WHERE rolname = ANY (%(roles)s)
      AND pg_roles.oid IN (SELECT grantee FROM aclexplode(made.relacl))
      AND (
        made.relnamespace = 'carbon'::regnamespace
        OR made.relnamespace = 'public'::regnamespace AND made.relname = ANY (%(tables)s)
        OR made.oid IN (
          SELECT objid FROM pg_depend JOIN pg_class owner ON owner.oid = refobjid
          WHERE classid = 'pg_class'::regclass AND owner.relname = ANY (%(tables)s)
            AND owner.relnamespace = 'public'::regnamespace
        )
      )
"""


def revoke_from_public_roles() -> None:
    """An attached estate's tables are its owner's, and keep their grants."""
    with connection.cursor() as cursor:
        # Not `current_mode`, which a connection learns as it opens: a first attach is under way.
        cursor.execute("SELECT to_regclass('carbon.estate_attachment') IS NOT NULL")
        tables = [] if cursor.fetchone()[0] else list(TABLES)
        cursor.execute(_REVOKES, {"roles": PUBLIC_ROLES, "tables": tables})
        for (statement,) in cursor.fetchall():
            cursor.execute(statement)
