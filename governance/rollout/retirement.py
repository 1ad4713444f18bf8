"""Checks whether the old tables can be emptied. Carbon shows the SQL, and an owner runs it."""

from dataclasses import dataclass

from django.db.models import Exists, OuterRef

from governance.decisions.plan import Guard
from governance.estate.attach.carbon_schema import real_table
from governance.models import Dataset, DatasetRow, Phase, ReadFlag, Substrate, SyncLog, WriteFlag
from governance.rollout.kinds.base import phase_guard
from storage.messages import _

# Emptied, not dropped: a dataset can still be born on postgres, or demoted.
RETIRED = (DatasetRow, SyncLog, ReadFlag, WriteFlag)


@dataclass(frozen=True)
class RetirementCheck:
    guards: list[Guard]

    @property
    def ready(self) -> bool:
        return all(guard.passed for guard in self.guards)

    @property
    def sql(self) -> str | None:
        tables = ", ".join(real_table(model._meta.db_table) for model in RETIRED)
        return f"TRUNCATE {tables};" if self.ready else None


def check_retirement() -> RetirementCheck:
    remaining = Dataset.objects.tables().filter(storage_backend=Substrate.POSTGRES)
    holding = Dataset.objects.filter(
        Exists(DatasetRow.objects.filter(dataset=OuterRef("pk"))),
        ~Exists(remaining.filter(id=OuterRef("pk"))),
    )
    promoted = Guard.clear_of_rows(
        _("No table declares postgres"),
        remaining.order_by("name").values_list("name", flat=True),
        yes=_("Every table lives in Iceberg."),
        no=_("Promote these"),
    )
    reclaimed = Guard.clear_of_rows(
        _("No other dataset has rows in PostgreSQL"),
        holding.order_by("name").values_list("name", flat=True),
        yes=_("Nothing would be lost."),
        no=_("Reclaim or settle the rows of these"),
    )
    return RetirementCheck([phase_guard(Phase.P5), promoted, reclaimed])
