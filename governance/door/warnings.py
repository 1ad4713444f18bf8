"""Warns a reader when another writer has left rows on the side that does not serve the read."""

from django.db.models import Q

from governance.models import Dataset

UNSEALED_WRITE = "unsealed-write"


def warning_for(dataset: Dataset, *, native: bool) -> str | None:
    """Of a dataset loaded `for_reading`. A warning is named for the finding that explains it."""
    return UNSEALED_WRITE if native and _has_unsealed_rows(dataset) else None


def _has_unsealed_rows(native: Dataset) -> bool:
    if not native.has_postgres_rows:  # type: ignore[attr-defined]
        return False
    writes = native.unsealed_writes()
    theirs = Q(transaction__in=writes.values("id")) | Q(transaction=None)
    return writes.exists() and native.rows.filter(theirs).exists()
