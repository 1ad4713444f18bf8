"""Prepares a database for Carbon's tables: its own schema, closed to Supabase's public roles."""

from django.db import connection

from governance.estate.attach.expected import TABLES
from governance.estate.attach.introspection import Session
from governance.estate.attach.mapping import Mapping
from governance.estate.attachment import current_mode
from governance.estate.raw_sql import execute, identifier
from governance.refusals import Conflict
from storage.messages import _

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
    """Revokes what Supabase grants, on all that is made in `public`, to anyone with its public key.

    An attached estate's tables are its owner's, and keep their grants.
    """
    # Not `current_mode`, which a connection learns as it opens: a first attach is under way.
    [(attached,)] = execute("SELECT to_regclass('carbon.estate_attachment') IS NOT NULL")
    params = {"roles": PUBLIC_ROLES, "tables": [] if attached else list(TABLES)}
    for (statement,) in execute(_REVOKES, params):
        execute(statement)


# Outside `public`, only the names that no unrelated application would have.
_UNATTACHED_TABLES = """
    SELECT format('%%I.%%I', schemaname, tablename) FROM pg_tables
    WHERE tablename = ANY (%s)
      AND (schemaname = 'public' OR tablename ~ 'dataset_|iceberg|lakehouse')
      AND NOT EXISTS (
        SELECT FROM pg_tables WHERE schemaname = 'carbon'
          AND tablename IN ('governance_installation', 'estate_attachment')
      )
    ORDER BY 1
"""


def refuse_unattached_estate() -> None:
    """Refuses a database with an unattached estate's tables, which migrating would create."""
    if tables := [name for (name,) in execute(_UNATTACHED_TABLES, [list(TABLES)])]:
        why = _(
            "This database has estate tables that Carbon did not make ({tables}), so "
            "nothing was changed. Start with `carbon estate check`, then attach."
        )
        raise Conflict(why.format(tables=", ".join(tables)))


def make_schema(own: Session) -> None:
    """Creates the schema if it is missing. IF NOT EXISTS needs a right that the role may lack."""
    if not own.execute("SELECT FROM pg_namespace WHERE nspname = 'carbon'").rowcount:
        own.execute("CREATE SCHEMA carbon")


def real_table(name: str) -> str:
    """The table behind a model, for SQL that an owner runs."""
    if current_mode() is None:
        return name
    if f"kept_{name}" in connection.introspection.table_names():
        return f"carbon.kept_{name}"
    return identifier(*Mapping.attached().place(name))


def has_every_view() -> bool:
    """Whether no view is dropped. Without one, the search path leads to the unmapped table."""
    views = execute("SELECT viewname FROM pg_views WHERE schemaname = 'carbon'")
    return {name for (name,) in views} >= TABLES.keys()
