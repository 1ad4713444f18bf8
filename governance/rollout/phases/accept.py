from governance.census.planes import Planes
from governance.decisions.plan import Guard, Preview
from governance.estate.constraints import objections
from governance.models import Dataset, Phase, Substrate
from governance.rollout.phases.stage import Stage


class AcceptIceberg(Stage):
    phase = Phase.P0
    title = "Accept iceberg"
    summary = "The gate may declare a new table iceberg. No port reads the column yet."

    def guards(self, planes: Planes) -> list[Guard]:
        return [
            Guard.clear_of(
                "The column admits iceberg",
                objections(Dataset._meta.db_table, "storage_backend", Substrate.ICEBERG),
                yes="No constraint of the live database refuses the value.",
                no="The database refuses the value; widen this first",
            )
        ]

    def guards_back(self, planes: Planes) -> list[Guard]:
        return [
            Guard.clear_of(
                "Nothing is declared iceberg",
                [each.name for each in planes.natives if each.storage_backend == Substrate.ICEBERG],
                yes="No dataset uses the value.",
                no="These datasets are declared iceberg",
            )
        ]

    def preview_back(self, planes: Planes) -> Preview:
        return Preview(summary="The gate refuses births on Iceberg again.", harmless=True)
