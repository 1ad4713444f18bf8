"""SQL for the estate's owner to run: the grants for Carbon's role, and the query for routing."""

import json
import secrets
from collections import defaultdict
from collections.abc import Iterator

from governance.estate.attach.expected import EXTENSIONS, TRANSACTIONS
from governance.estate.attach.fit import Fit, privileges
from governance.estate.attach.introspection import Session
from governance.estate.attachment import Mode
from governance.estate.raw_sql import identifier, literal

SYNCS = "iceberg_sync_log"
_ALIASES = {"datasets": "d", TRANSACTIONS: "t", SYNCS: "s"}


def facts_query(fit: Fit) -> str:
    """Builds the query for a dataset's routing facts. It takes the dataset's id as `$1`."""
    names, seal = _Names(fit), fit.mapping.seal
    dataset, declared = (names.column("datasets", each) for each in ("id", "storage_backend"))
    txn, metadata, committed_at = (
        names.column(TRANSACTIONS, each) for each in ("id", "metadata", "committed_at")
    )
    path = ", ".join(map(literal, seal.path))
    sealed = f"{metadata}::jsonb #> ARRAY[{path}] = {literal(json.dumps(seal.value))}"
    is_committed = names.holds(TRANSACTIONS, "status", "committed") or f"{committed_at} IS NOT NULL"
    committed = f"{names.rows_of_dataset(TRANSACTIONS)} AND {is_committed}"
    newest = f"ORDER BY {committed_at} DESC, {txn} DESC LIMIT 1"
    cases = " ".join(
        f"WHEN {names.holds('datasets', 'storage_backend', each)} THEN '{each}'"
        for each in ("postgres", "iceberg")
    )
    caught_up, has_identity = _oracle(names, f"(SELECT {txn} {committed}\n            {newest})")
    return f"""\
SELECT {dataset} AS id,
    CASE {cases} ELSE {declared}::text END AS declared,
    coalesce((SELECT {sealed} {committed}
        AND ({sealed} OR {metadata} ->> 'operation' = 'demote')
        {newest}), false) AS sealed,
    {caught_up} AS caught_up,
    {has_identity} AS has_identity
FROM {fit.matches["datasets"].theirs.sql} d WHERE {dataset} = $1"""


def _oracle(names: "_Names", latest: str) -> tuple[str, str]:
    if not (syncs := names.fit.matches.get(SYNCS)):
        return "false", "NULL::boolean"
    succeeded = f"{names.rows_of_dataset(SYNCS)} AND {names.holds(SYNCS, 'status', 'succeeded')}"
    claim = names.column(SYNCS, "has_identity") if "has_identity" in syncs.columns else "false"
    ended = names.column(SYNCS, "finished_at" if "finished_at" in syncs.columns else "started_at")
    copied = names.same(SYNCS, "transaction_id", latest, TRANSACTIONS)
    return (
        f"EXISTS (SELECT {succeeded}\n        AND {copied})",
        f"(SELECT coalesce({claim}, false) {succeeded}\n"
        f"        ORDER BY {ended} DESC NULLS LAST LIMIT 1)",
    )


class _Names:
    def __init__(self, fit: Fit) -> None:
        self.fit = fit

    def column(self, table: str, name: str) -> str:
        return f"{_ALIASES[table]}.{identifier(self.fit.matches[table].columns[name].name)}"

    def holds(self, table: str, name: str, value: str) -> str | None:
        """Builds a test that the column holds the value, or None if the owner lacks the column."""
        if name not in self.fit.matches[table].columns:
            return None
        spellings = ", ".join(map(literal, self.fit.mapping.spellings(table, name, value)))
        return f"{self.column(table, name)}::text IN ({spellings})"

    def same(self, table: str, name: str, other_id: str, other: str) -> str:
        """Compares a reference with an id, either of which may be text."""
        kind = self.fit.matches[table].columns[name].base
        cast = "" if kind == self.fit.matches[other].columns["id"].base else f"::{kind}"
        return f"{self.column(table, name)} = {other_id}{cast}"

    def rows_of_dataset(self, table: str) -> str:
        owned = self.same(table, "dataset_id", self.column("datasets", "id"), "datasets")
        return f"FROM {self.fit.matches[table].theirs.sql} {_ALIASES[table]}\n        WHERE {owned}"


ROLES = {Mode.OBSERVE: "carbon_observer", Mode.GOVERN: "carbon_governor"}

_FACTS = """
    SELECT to_regrole(%s) IS NOT NULL, to_regnamespace(%s) IS NOT NULL, current_database(),
           has_database_privilege('public', current_database(), 'CONNECT')
           AND has_database_privilege('public', current_database(), 'TEMPORARY')
"""


def grants(session: Session, fit: Fit, mode: Mode) -> Iterator[str]:
    """Yields the SQL that the tables' owner runs to let Carbon in. It can be run again."""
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
