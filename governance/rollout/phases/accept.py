from governance.census.planes import Planes
from governance.decisions.plan import Guard, Preview
from governance.estate.attachment import current_mode
from governance.estate.live_constraints import live_objections
from governance.models import Phase, Substrate
from governance.refusals import EstateUnreachable
from governance.rollout.phases.stage import Stage


class AcceptIceberg(Stage):
    phase = Phase.P0
    title = "Accept iceberg"
    summary = "The gate may declare a new table iceberg. No port reads the column yet."

    def guards(self, planes: Planes) -> list[Guard]:
        name = "The column admits iceberg"
        try:
            objections = live_objections()
        except EstateUnreachable as error:
            return [Guard(name=name, passed=False, detail=f"Unknown. {error}")]
        return [
            Guard.clear_of(
                name,
                [str(each) for each in objections],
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


def attestation(*, writer_copes: bool) -> list[Guard]:
    """No query can tell what another application does with a value that it has never seen."""
    guard = Guard.that(
        "The application copes with iceberg",
        writer_copes,
        yes="The owner who approves this attests that its writer copes with the value.",
        no="Try its writer on a dataset declared iceberg, then propose P0 with writer_copes.",
    )
    return [guard] if current_mode() else []
