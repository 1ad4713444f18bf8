"""Warns a reader when another writer has left rows on the side that does not serve the read."""

from dataclasses import asdict, dataclass
from datetime import timedelta

from django.db import connection
from django.db.models import F, Q
from django.utils import timezone

from governance.datasets.commits import table_of
from governance.door.mirror.comparison import SideComparison, compare_sides
from governance.door.mirror.copy_to_iceberg import SYNCED
from governance.models import Dataset, Finding, RowCheck, Substrate, SyncLog
from storage.errors import StorageError

KIND = "gaps"
# A read waits for the answer, so larger sides are only counted. The census compares them.
MAX_COMPARED_ROWS = 2_000
RETRY_AFTER = timedelta(minutes=1)

# Each is named for the finding that explains it.
UNSEALED_WRITE, MIRROR_MISMATCH = "unsealed-write", "mirror-mismatch"


@dataclass(frozen=True)
class Gaps:
    postgres_lacks_rows: bool = False
    # Only while the sync log says that the table is caught up. One that lags is no fault.
    iceberg_lacks_rows: bool = False
    snapshot_id: int | None = None
    compared: bool = False


def gaps_of(mirror: Dataset, *, iceberg_is_up: bool) -> Gaps:
    """Of one loaded `for_reading`. While its table cannot be read, the last answer stands."""
    gaps = _current(mirror, iceberg_is_up)
    if gaps.compared:
        return gaps
    findings = Finding.objects.filter(kind="mirror-mismatch", dataset=mirror)
    seen = findings.exclude(state=Finding.State.CLOSED).values_list("evidence", flat=True).first()
    if seen is None:
        return gaps
    return Gaps(
        gaps.postgres_lacks_rows or bool(seen["bucket"].get("only_in_iceberg")),
        gaps.iceberg_lacks_rows or bool(seen["index"].get("absent")),
    )


def _current(mirror: Dataset, iceberg_is_up: bool) -> Gaps:
    basis, now = _basis(mirror), timezone.now()
    stored = RowCheck.objects.filter(dataset=mirror, kind=KIND).first()
    gaps = Gaps(**stored.sighting) if stored and stored.sighting else Gaps()
    failed_lately = stored and not stored.basis and now - stored.checked_at < RETRY_AFTER
    if not iceberg_is_up or failed_lately or (stored and stored.basis == basis):
        return gaps
    try:
        gaps = _measure(mirror, gaps)
    except StorageError:
        basis = ""
    if not connection.in_atomic_block:  # Other readers would wait for the caller's transaction.
        check = RowCheck(
            dataset=mirror, kind=KIND, basis=basis, sighting=asdict(gaps), checked_at=now
        )
        RowCheck.objects.bulk_create(
            [check],
            update_conflicts=True,
            unique_fields=["dataset", "kind"],
            update_fields=["basis", "sighting", "checked_at"],
        )
    return gaps


def _basis(mirror: Dataset) -> str:
    """Changes with each write and each sync."""
    syncs = mirror.syncs.filter(status=SyncLog.Status.SUCCEEDED)
    newest = syncs.order_by(F("finished_at").desc(nulls_last=True)).values_list("id", "finished_at")
    written_at = mirror.written_at  # type: ignore[attr-defined]
    return f"{written_at} {newest.first()} {mirror.binding.table_uuid}"


def _measure(mirror: Dataset, before: Gaps) -> Gaps:
    table = table_of(mirror)
    current = Dataset.objects.with_oracle().select_related("mirror").get(id=mirror.id)
    snapshot_id = table.snapshot_id
    verified = current.mirror.snapshot_id if hasattr(current, "mirror") else None
    if snapshot_id and snapshot_id in (verified, table.find_snapshot(SYNCED, "true")):
        return Gaps(snapshot_id=snapshot_id, compared=True)  # Carbon's own sync left it so.
    if before.snapshot_id == snapshot_id and not current.caught_up:
        # Only PostgreSQL has changed, and what was deleted there is not missing.
        return Gaps(before.postgres_lacks_rows, False, snapshot_id, before.compared)
    in_postgres, in_iceberg = mirror.rows.count(), table.row_count
    if in_iceberg is None:
        return Gaps(snapshot_id=snapshot_id)
    sides = (
        compare_sides(mirror, table) if max(in_postgres, in_iceberg) <= MAX_COMPARED_ROWS else None
    )
    if isinstance(sides, SideComparison):
        only_postgres, only_iceberg = sides.comparison.only_left, sides.comparison.only_right
    else:
        only_postgres, only_iceberg = in_postgres - in_iceberg, in_iceberg - in_postgres
    return Gaps(
        postgres_lacks_rows=only_iceberg > 0,
        iceberg_lacks_rows=only_postgres > 0
        and current.caught_up
        and not current.written_since_loaded(),
        snapshot_id=snapshot_id,
        compared=isinstance(sides, SideComparison),
    )


def warning_for(dataset: Dataset, served_from: str, *, native: bool, fell_back: bool) -> str | None:
    """Of a dataset loaded `for_reading`."""
    if native:
        return UNSEALED_WRITE if _has_unsealed_rows(dataset) else None
    if not hasattr(dataset, "binding"):
        return None
    gaps = gaps_of(dataset, iceberg_is_up=not fell_back)
    from_postgres = served_from == Substrate.POSTGRES
    short = gaps.postgres_lacks_rows if from_postgres else gaps.iceberg_lacks_rows
    return MIRROR_MISMATCH if short else None


def _has_unsealed_rows(native: Dataset) -> bool:
    if not native.has_postgres_rows:  # type: ignore[attr-defined]
        return False
    writes = native.unsealed_writes()
    theirs = Q(transaction__in=writes.values("id")) | Q(transaction=None)
    return writes.exists() and native.rows.filter(theirs).exists()
