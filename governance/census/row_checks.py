"""Caches the checks that read rows, until either side changes. Guards always read afresh."""

from collections.abc import Callable
from datetime import timedelta
from hashlib import sha256

from django.utils import timezone
from pydantic import TypeAdapter

from governance.census.check import CheckResult
from governance.census.planes import Planes
from governance.estate import rows
from governance.i18n import as_json
from governance.models import Dataset, RowCheck

# A data file that is overwritten in place moves no pointer, so nothing is trusted for ever.
TRUSTED_FOR = timedelta(days=7)

Examine = Callable[[Dataset], CheckResult | None]

_RESULT: TypeAdapter[CheckResult | None] = TypeAdapter(CheckResult | None)


def cached(kind: str, planes: Planes, examine: Examine, *, with_table: bool = True) -> Examine:
    if planes.share is None or planes.outages:
        return examine
    trusted = RowCheck.objects.filter(
        kind=kind, dataset__in=planes.share.datasets, checked_at__gt=planes.now - TRUSTED_FOR
    )
    earlier = {each.dataset_id: each for each in trusted}

    def examine_if_changed(dataset: Dataset) -> CheckResult | None:
        # First: a change while the rows are read must outdate the result.
        basis = _basis(dataset, planes, with_table)
        if (known := earlier.get(dataset.id)) and known.basis == basis:
            return _RESULT.validate_python(known.sighting)
        result = examine(dataset)
        row = RowCheck(dataset=dataset, kind=kind, basis=basis, checked_at=planes.now)
        row.sighting = as_json(_RESULT.dump_python(result))
        RowCheck.objects.bulk_create(
            [row],
            update_conflicts=True,
            unique_fields=["dataset", "kind"],
            update_fields=["basis", "sighting", "checked_at"],
        )
        return result

    return examine_if_changed


def delete_expired() -> None:
    RowCheck.objects.filter(checked_at__lte=timezone.now() - TRUSTED_FOR).delete()


def _basis(dataset: Dataset, planes: Planes, with_table: bool) -> str:
    """Text that changes whenever the result could."""
    if dataset.id not in planes.fingerprints:
        planes.fingerprints[dataset.id] = rows.fingerprint(dataset.id)
    table = planes.table(dataset) if with_table else None
    stamps = dataset.stamps.order_by("stamped_at").values_list("snapshot_id", flat=True)
    facts = (
        dataset.name,
        dataset.workspace_id,
        sha256(repr(dataset.shape).encode()).hexdigest()[:16],
        dataset.latest_transaction_id,
        dataset.claims_identity,
        planes.fingerprints[dataset.id],
        table and table.metadata_location,
        *(stamps if dataset.native else ()),
    )
    return " ".join(map(str, facts))
