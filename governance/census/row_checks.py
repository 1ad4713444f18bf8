"""Spares a census from reading rows again while neither side has changed. Guards always read."""

from collections.abc import Callable
from datetime import timedelta
from hashlib import sha256

from django.utils import timezone
from pydantic import TypeAdapter

from governance.census.check import CheckResult
from governance.census.planes import Planes
from governance.estate import rows
from governance.models import Dataset, RowCheck

# A data file that is overwritten in place moves no pointer, so nothing is trusted for ever.
TRUSTED_FOR = timedelta(days=7)

LookAtRows = Callable[[Dataset], CheckResult | None]

_SIGHTING: TypeAdapter[CheckResult | None] = TypeAdapter(CheckResult | None)


def remembering(
    kind: str, planes: Planes, look: LookAtRows, *, with_table: bool = True
) -> LookAtRows:
    if planes.share is None or planes.outages:
        return look
    trusted = RowCheck.objects.filter(
        kind=kind, dataset__in=planes.share.datasets, checked_at__gt=planes.now - TRUSTED_FOR
    )
    earlier = {each.dataset_id: each for each in trusted}

    def look_once(dataset: Dataset) -> CheckResult | None:
        # First: a change during the look must outdate its answer.
        basis = _basis(dataset, planes, with_table)
        if (known := earlier.get(dataset.id)) and known.basis == basis:
            return _SIGHTING.validate_python(known.sighting)
        result = look(dataset)
        answer = _SIGHTING.dump_python(result, mode="json")
        RowCheck.objects.bulk_create(
            [
                RowCheck(
                    dataset=dataset, kind=kind, basis=basis, sighting=answer, checked_at=planes.now
                )
            ],
            update_conflicts=True,
            unique_fields=["dataset", "kind"],
            update_fields=["basis", "sighting", "checked_at"],
        )
        return result

    return look_once


def forget_untrusted() -> None:
    RowCheck.objects.filter(checked_at__lte=timezone.now() - TRUSTED_FOR).delete()


def _basis(dataset: Dataset, planes: Planes, with_table: bool) -> str:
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
