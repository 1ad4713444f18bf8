"""The last two phases, in which the old machinery stops serving natives."""

from typing import Any

from governance.census.checks.mirrors import stuck_sync
from governance.census.planes import Planes
from governance.datasets.commits import fabricate_sync
from governance.decisions.plan import Change, Guard, Preview
from governance.models import Dataset, Decision, Phase, Principal
from governance.rollout.phases.stage import Stage


class StopFabricating(Stage):
    phase = Phase.P4
    title = "Stop fabricating sync rows"
    summary = "A native write no longer records a sync that never happened."

    def guards(self, planes: Planes) -> list[Guard]:
        return [
            Guard.clear_of(
                "Every port is wholly under the column",
                [f"{p.name} at {p.column_share}%" for p in planes.ports if p.column_share < 100],
                yes="No port asks the oracle about a native.",
                no="These still ask the oracle",
            )
        ]

    def preview_back(self, planes: Planes) -> Preview:
        missed = _missed(planes)
        return Preview(
            summary=f"Native writers record sync rows again, after {len(missed)} that the oracle "
            "would miss are written. No read changes.",
            changes=[
                Change.to(each, "add", note="A sync row for its latest write.") for each in missed
            ],
            harmless=True,
        )

    def leave(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        # Waits for writes in flight, which read the phase before it changed.
        natives = Dataset.objects.filter(id__in=[each.id for each in Planes().natives])
        list(natives.select_for_update().order_by("id").values("id"))
        missed = _missed(Planes())
        for dataset in missed:
            assert dataset.latest_transaction_id
            fabricate_sync(dataset, dataset.latest_transaction_id)
        return {"sync_rows_written": len(missed)}


class MirrorsOnly(Stage):
    phase = Phase.P5
    title = "Keep flags for mirrors only"
    summary = "The oracle, identity and flags apply to postgres datasets alone."

    def guards(self, planes: Planes) -> list[Guard]:
        return [Guard.none_found(stuck_sync.kind, stuck_sync.run(planes))]

    def preview_back(self, planes: Planes) -> Preview:
        return Preview(summary="Flags may be set on natives again. No read changes.", harmless=True)


def _missed(planes: Planes) -> list[Dataset]:
    return [each for each in planes.natives if each.latest_transaction_id and not each.caught_up]
