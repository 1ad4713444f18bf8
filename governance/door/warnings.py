"""Warns a reader when another writer has left rows on the side that does not serve the read."""

from django.db.models import Q

from governance.door.gaps import gaps_of
from governance.models import Dataset, Substrate

# Each is named for the finding that explains it.
UNSEALED_WRITE, MIRROR_MISMATCH = "unsealed-write", "mirror-mismatch"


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
