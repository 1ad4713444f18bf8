"""Checks that the role which runs users' SQL on PostgreSQL can do nothing else."""

from typing import Any

import psycopg

from governance.refusals import EngineUnavailable

# Each thing that the connected role has, and must not. Rights that come from PUBLIC count.
EXCESS = """
    WITH role AS (SELECT * FROM pg_roles WHERE rolname = session_user),
    schemas AS (
        SELECT oid FROM pg_namespace
        WHERE nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(oid, 'USAGE')
    )
    SELECT 'SUPERUSER' FROM role WHERE rolsuper
    UNION ALL SELECT 'CREATEROLE' FROM role WHERE rolcreaterole
    UNION ALL SELECT 'CREATEDB' FROM role WHERE rolcreatedb
    UNION ALL SELECT 'REPLICATION' FROM role WHERE rolreplication
    UNION ALL SELECT 'BYPASSRLS' FROM role WHERE rolbypassrls
    UNION ALL SELECT 'temp_file_limit = -1' WHERE current_setting('temp_file_limit') = '-1'
    UNION ALL SELECT 'ROLE ' || roleid::regrole FROM pg_auth_members, role WHERE member = role.oid
    UNION ALL SELECT 'CREATE ON DATABASE' WHERE has_database_privilege(current_database(), 'CREATE')
    UNION ALL SELECT 'CREATE ON SCHEMA ' || oid::regnamespace FROM pg_namespace
        WHERE nspname !~ '^pg_' AND has_schema_privilege(oid, 'CREATE')
    UNION ALL SELECT 'TABLE ' || oid::regclass FROM pg_class
        WHERE relnamespace IN (TABLE schemas) AND CASE
            WHEN relkind = 'S' THEN has_sequence_privilege(oid, 'SELECT, UPDATE, USAGE')
            WHEN relkind IN ('r', 'p', 'v', 'm', 'f') THEN
                has_any_column_privilege(oid, 'SELECT, INSERT, UPDATE, REFERENCES')
                OR has_table_privilege(oid, 'DELETE, TRUNCATE, TRIGGER')
        END
    UNION ALL SELECT 'FUNCTION ' || oid::regproc FROM pg_proc
        WHERE prosecdef AND pronamespace IN (TABLE schemas)
        AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
        AND has_function_privilege(oid, 'EXECUTE')
    -- Whatever it owns or was granted, in any database of the server.
    UNION ALL SELECT CASE deptype WHEN 'o' THEN 'OWNER' ELSE 'GRANT' END
            || ' IN ' || classid::regclass
        FROM pg_shdepend, role
        WHERE refobjid = role.oid AND (classid <> 'pg_database'::regclass OR deptype = 'o')
    LIMIT 5
"""


def check_role(database: psycopg.Connection[Any]) -> None:
    if excess := ", ".join(each for (each,) in database.execute(EXCESS)):
        raise EngineUnavailable(
            "The postgres engine runs only under a role with a temp_file_limit and no rights but "
            f"CONNECT and TEMP. The role of CARBON_SQL_POSTGRES_URL has: {excess}."
        )
