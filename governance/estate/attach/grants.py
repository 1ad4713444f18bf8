"""The SQL that gives Carbon a role in the owner's database. It needs no superuser."""

import secrets
from collections import defaultdict
from collections.abc import Iterator

from governance.estate.attach.expected import EXTENSIONS
from governance.estate.attach.fit import Fit, privileges
from governance.estate.attach.live import Session
from governance.estate.attachment import Mode
from governance.estate.quoting import identifier

ROLES = {Mode.OBSERVE: "carbon_observer", Mode.GOVERN: "carbon_governor"}

_FACTS = """
    SELECT to_regrole(%s) IS NOT NULL, to_regnamespace(%s) IS NOT NULL, current_database(),
           has_database_privilege('public', current_database(), 'CONNECT')
           AND has_database_privilege('public', current_database(), 'TEMPORARY')
"""


def grants(session: Session, fit: Fit, mode: Mode) -> Iterator[str]:
    """For the owner of the tables to run. It can be run again."""
    if not fit.matches:
        return
    role = ROLES[mode]
    [(has_role, has_extensions, database, is_open)] = session.execute(_FACTS, [role, EXTENSIONS])
    if not has_role:
        yield f"CREATE ROLE {role} LOGIN PASSWORD '{secrets.token_hex(20)}';"
    if not is_open:
        yield f"GRANT CONNECT, TEMPORARY ON DATABASE {identifier(database)} TO {role};"

    matches = [match for match in fit.matches.values() if privileges(match.ours, mode)]
    schemas = ", ".join(sorted({identifier(match.theirs.schema) for match in matches}))
    yield f"GRANT USAGE ON SCHEMA {schemas} TO {role};"
    tables = defaultdict(list)
    for match in matches:
        tables[", ".join(privileges(match.ours, mode))].append(match.theirs.sql)
    for what, on in tables.items():
        yield f"GRANT {what} ON {', '.join(on)} TO {role};"

    rule = "USING (true) WITH CHECK (true)" if mode == Mode.GOVERN else "USING (true)"
    command = "ALL" if mode == Mode.GOVERN else "SELECT"
    for match in matches:
        if match.access.has_row_security:
            policy = f"{role} ON {match.theirs.sql}"
            if has_role:
                yield f"DROP POLICY IF EXISTS {policy};"
            yield f"CREATE POLICY {policy} FOR {command} TO {role} {rule};"
    if any(match.access.restricts_everyone for match in matches):
        yield f"ALTER ROLE {role} BYPASSRLS;  -- A restrictive policy binds every other role."

    if mode == Mode.GOVERN:
        yield f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schemas} TO {role};"
        if has_extensions:
            yield f"GRANT USAGE ON SCHEMA {EXTENSIONS} TO {role};"
        yield f"GRANT {role} TO CURRENT_USER;"
        yield f"CREATE SCHEMA IF NOT EXISTS carbon AUTHORIZATION {role};"
