from typing import Any

from governance.census.checks.natives import substrate_divergence
from governance.census.planes import Planes
from governance.decisions.plan import Change, Guard, Preview
from governance.models import Canary, Decision, Phase, Port, Principal
from governance.rollout import canaries
from governance.rollout.cached_guards import last_seen, too_many_to_read
from governance.rollout.exposure import reroute
from governance.rollout.phases.stage import Stage


class ColumnRules(Stage):
    phase = Phase.P3
    title = "Let the column rule"
    summary = "Ports may be put under the column, one by one and by canary."

    def guards(self, planes: Planes) -> list[Guard]:
        return [canaries.no_discrepancy(planes)]

    def glance(self, planes: Planes) -> list[Guard]:
        if too_many_to_read():
            return [last_seen(substrate_divergence, "The column agrees with every seal and table")]
        return self.guards(planes)

    def preview(self, planes: Planes) -> Preview:
        return Preview(
            summary=f"{self.summary} Entering the phase moves no port.",
            harms=["Under the column a native has no other side: outages will now be errors."],
            advice="Start with the ports in mode off, where the column mends exposed pairs.",
        )

    def preview_back(self, planes: Planes) -> Preview:
        moved = [port for port in planes.ports if port.column_share]
        rerouting = reroute(planes, shares={port.name: 0 for port in moved})
        returns = [
            Change(
                action="set",
                subject=port.name,
                before=f"{port.column_share}% column",
                after="flags",
            )
            for port in moved
        ]
        return Preview(
            summary=f"{len(moved)} ports return to flags. "
            f"That exposes {len(rerouting.exposed)} pairs.",
            changes=[*returns, *rerouting.changes],
            harms=rerouting.harms,
            figures=rerouting.figures,
            recommendation="review" if rerouting.exposed else "approve",
            evidence=rerouting.evidence,
            harmless=rerouting.harmless,
        )

    def leave(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        canaries.stop(
            canaries.running().filter(moves=Canary.Moves.AUTHORITY), decision.reason, actor
        )
        return {"ports_returned": Port.objects.exclude(column_share=0).update(column_share=0)}
