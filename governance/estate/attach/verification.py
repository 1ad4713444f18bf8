"""Verifies a mapping and the settings against the catalog and the bucket.

A wrong template, seal or prefix makes a healthy estate look broken, with remedies that delete.
"""

import json
import posixpath
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any
from uuid import UUID

from governance.estate.attach.fit import Note
from governance.estate.attach.lookup import DatasetClues, Listing, infer
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.seal_marks import Mark, likely_seal, marks_of
from governance.estate.attach.views import Views
from governance.models import SEAL
from governance.models.datasets import is_native
from storage.errors import StorageError
from storage.messages import _
from storage.objects import ObjectStore, contains, open_store

MAX_PROBES = 5
MAX_FOLDERS = 50

# Carbon's own writes bear whatever seal the mapping says, so they are no evidence for it.
_SEALED = f"""
    SELECT dataset_id, bool_or(NOT metadata ?& '{{operation,actor}}')
    FROM carbon.dataset_transactions
    WHERE status = 'committed' AND metadata ->> 'sink' = '{SEAL}' GROUP BY 1
"""
_SYNCED = "SELECT DISTINCT dataset_id FROM carbon.iceberg_sync_log WHERE status = 'succeeded'"
_WITH_ROWS = """
    SELECT asked FROM unnest(%s::uuid[]) asked
    WHERE (SELECT true FROM carbon.dataset_rows WHERE dataset_id = asked LIMIT 1)
"""
_LATEST = """
    SELECT DISTINCT ON (dataset_id) dataset_id, stored_metadata FROM carbon.dataset_transactions
    WHERE status = 'committed' ORDER BY dataset_id, committed_at DESC NULLS LAST
"""


@dataclass(frozen=True)
class MappingVerification:
    # Datasets that have found a table, and those that should have one, found or not.
    matched: int
    expected: int
    # The names of some that should have one, and have not found it.
    unmatched: list[str]
    # Tables in the catalog that no dataset has found.
    unclaimed: int
    faults: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)


def verify(
    views: Views,
    mapping: Mapping,
    entries: list[DatasetClues],
    listing: Listing,
    tables: dict[UUID, UUID],
) -> MappingVerification:
    """Verifies a mapping. `tables` has each dataset's table's UUID, even if that is now gone."""
    evidence = _Evidence(views, entries, listing, tables)
    faults = [*_wrong_templates(evidence), *_wrong_seal(evidence, mapping)]
    warnings = []
    try:
        faults += _wrong_places(listing, open_store())
    except StorageError as error:
        says = _("The prefixes are not checked: {error}.")
        warnings.append(Note("bucket", says.format(error=error)))
    is_known = evidence.sealed_by_application or any(each.key == "seal" for each in faults)
    if evidence.latest and not is_known:
        says = _(
            "No transaction has {seal}, and no dataset looks like a native. If there are "
            "natives, set path and value."
        ).format(seal=_written(_mark(mapping)))
        warnings.append(Note("seal", says))
    matched = sum(entry.id in evidence.found for entry in entries)
    lacking = [entry.name for entry in evidence.expected if entry.id not in evidence.found]
    return MappingVerification(
        matched,
        matched + len(lacking),
        lacking[:20],
        len(evidence.unclaimed),
        [each for each in faults if each.key not in mapping.confirmed],
        [each for each in warnings if each.key not in mapping.confirmed],
    )


class _Evidence:
    def __init__(
        self, views: Views, entries: list[DatasetClues], listing: Listing, tables: dict[UUID, UUID]
    ) -> None:
        self.views, self.entries, self.listing = views, entries, listing
        live = {table.uuid: table for table in listing.tables}
        self.found = {dataset: live[table] for dataset, table in tables.items() if table in live}
        self.unclaimed = [live[table] for table in live.keys() - tables.values()]
        self.sealed: dict[UUID, bool] = dict(views.execute(_SEALED))
        self.sealed_by_application = [each for each in entries if self.sealed.get(each.id)]
        self.latest: dict[UUID, Any] = dict(views.execute(_LATEST))
        synced = {dataset for (dataset,) in views.execute(_SYNCED)}
        self.expected = [each for each in entries if self.is_native(each) or each.id in synced]
        # One that had a table and lost it is a true finding, and says nothing of the mapping.
        self.lost = [entry for entry in self.expected if entry.id not in tables]

    def is_native(self, entry: DatasetClues) -> bool:
        return is_native(entry.declared, sealed=entry.id in self.sealed)

    def with_postgres_rows(self, entries: Collection[DatasetClues]) -> set[UUID]:
        return {each for (each,) in self.views.execute(_WITH_ROWS, [[e.id for e in entries]])}


def _wrong_templates(evidence: _Evidence) -> Iterator[Note]:
    lost, expected = evidence.lost, len(evidence.expected)
    if inferred := infer(lost, evidence.unclaimed, evidence.listing):
        names = json.dumps(list(inferred), ensure_ascii=False)
        found = sum(map(len, inferred.values()))
        says = _(
            "The table-name template is wrong or incomplete: {lost:,} of {expected:,} datasets "
            "find no table, and {found:,} of those would with {templates}."
        ).format(lost=len(lost), expected=expected, found=found, templates=names)
        yield Note("iceberg.names", says)
    elif lost and not evidence.found:
        says = _(
            "{lost:,} of {expected:,} datasets find no table, and the catalog shows {unclaimed:,} "
            "tables that no dataset finds. Check the template, and that this is the application's "
            "catalog, seen by a login that sees all of it."
        ).format(lost=len(lost), expected=expected, unclaimed=len(evidence.unclaimed))
        yield Note("iceberg.names", says)


def _wrong_seal(evidence: _Evidence, mapping: Mapping) -> Iterator[Note]:
    sealed, found, latest = evidence.sealed_by_application, evidence.found, evidence.latest
    unsealed = [each for each in evidence.entries if not evidence.is_native(each)]
    in_iceberg = [each for each in unsealed if each.id in found and found[each.id].has_rows]
    tableless = [each for each in sealed if each.id not in found]
    with_rows = evidence.with_postgres_rows(in_iceberg + tableless)
    lookalikes = [each for each in in_iceberg if each.id not in with_rows]
    given = _written(_mark(mapping))

    # Where some natives are sealed, only another mark on a dataset like them is telling.
    suspects = lookalikes if sealed else in_iceberg
    other = likely_seal(latest.get(each.id) for each in suspects)
    if other or (lookalikes and not sealed):
        missed = [e for e in suspects if other in marks_of(latest.get(e.id))] or lookalikes
        other = other or _distinguishing(lookalikes, unsealed, evidence)
        says = _(
            "The seal is wrong: {count:,} datasets, such as {dataset}, look like natives, but no "
            "transaction of theirs has {seal}."
        ).format(count=len(missed), dataset=missed[0].name, seal=given)
        if other:
            says = _("{fault} Theirs have {mark}.").format(fault=says, mark=_written(other))
        yield Note("seal", says)
    elif found and len(plain := [e for e in tableless if e.id in with_rows]) > len(sealed) / 2:
        says = _(
            "The seal is wrong: of {sealed:,} datasets with {seal}, {count:,} have rows in "
            "PostgreSQL and no table, such as {dataset}."
        ).format(sealed=len(sealed), seal=given, count=len(plain), dataset=plain[0].name)
        yield Note("seal", says)


def _distinguishing(
    natives: list[DatasetClues], everyone: list[DatasetClues], evidence: _Evidence
) -> Mark | None:
    """A mark that all of these bear, and no dataset without a table does."""
    marks = set.intersection(*(marks_of(evidence.latest.get(each.id)) for each in natives))
    for each in everyone:
        if each.id not in evidence.found:
            marks -= marks_of(evidence.latest.get(each.id))
    return min(marks, key=str, default=None)


def _wrong_places(listing: Listing, store: ObjectStore) -> Iterator[Note]:
    root = store.location("")
    here = [table for table in listing.tables if table.location.startswith(root)]
    probes = (store.exists(table.metadata_location) for table in here[:MAX_PROBES])
    if listing.tables and not any(probes):
        says = _(
            "The bucket {bucket} lacks the files of the catalog's tables, such as {location}. "
            "Check CARBON_S3_BUCKET and CARBON_S3_ENDPOINT."
        ).format(bucket=store.bucket, location=listing.tables[0].metadata_location)
        yield Note("bucket", says)
        return
    for warehouse in listing.warehouses:
        prefix, folder = warehouse.key_prefix, store.location(warehouse.key_prefix)
        own = [table.location for table in here if table.ref.warehouse_id == warehouse.id]
        if own and not any(contains(folder, location) for location in own):
            actual = posixpath.commonpath([posixpath.dirname(each[len(root) :]) for each in own])
            says = _(
                "The prefix of the warehouse {warehouse} is wrong: Carbon has {prefix}, but its "
                "tables lie under {actual}/."
            ).format(warehouse=warehouse.name, prefix=prefix, actual=actual)
            yield Note("prefix", says)
        elif not own and warehouse.id == listing.shared_id:
            others = [each.key_prefix for each in listing.warehouses]
            yield from misspelt_prefix(prefix, store, others)


def misspelt_prefix(prefix: str, store: ObjectStore, taken: Collection[str] = ()) -> list[Note]:
    """Checks the shared prefix against the bucket, while the catalog has no table to tell by."""
    if any(store.list(store.location(prefix))):
        return []
    says = _(
        "The shared prefix is wrong: Carbon has {prefix}, where the bucket has nothing, "
        "and there are files under {actual}."
    )
    close = get_close_matches(prefix, {*_folders(store)} - {*taken}, 1, cutoff=0.8)
    return [Note("prefix", says.format(prefix=prefix, actual=actual)) for actual in close]


def _folders(store: ObjectStore) -> Iterator[str]:
    """Yields the first few folders at the top of the bucket."""
    after = ""
    for __ in range(MAX_FOLDERS):
        if (first := next(iter(store.between(after, None)), None)) is None:
            return
        name, slash, _key = first.key.partition("/")
        after = f"{name}0" if slash else name  # `0` is the character after `/`.
        yield name + slash


def _mark(mapping: Mapping) -> Mark:
    return tuple(mapping.seal.path), mapping.seal.value


def _written(mark: Mark) -> str:
    path, value = ".".join(mark[0]), json.dumps(mark[1], ensure_ascii=False)
    return _("{value} at {path}").format(value=value, path=path)
