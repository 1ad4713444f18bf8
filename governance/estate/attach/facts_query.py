"""The query by which an application reads a dataset's facts for routing, in its own names."""

import json

from governance.estate.attach.expected import TRANSACTIONS
from governance.estate.attach.fit import Fit
from governance.estate.quoting import identifier, literal

SYNCS = "iceberg_sync_log"
_ALIASES = {"datasets": "d", TRANSACTIONS: "t", SYNCS: "s"}


def facts_query(fit: Fit) -> str:
    """It takes the dataset's id as `$1`."""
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
        """None if the owner has no such column."""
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
