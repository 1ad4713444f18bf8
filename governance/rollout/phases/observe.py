from governance.census.checks.natives import substrate_divergence
from governance.census.planes import Planes
from governance.decisions.plan import Guard, Preview
from governance.models import Phase
from governance.rollout.cached_guards import last_seen, too_many_to_read
from governance.rollout.phases.stage import Stage


class ObserveRoutes(Stage):
    phase = Phase.P2
    title = "Observe both routes"
    summary = "The door works out the old route and the new one. It still serves the old."

    def guards(self, planes: Planes) -> list[Guard]:
        return [Guard.none_found(substrate_divergence.kind, substrate_divergence.run(planes))]

    def glance(self, planes: Planes) -> list[Guard]:
        if too_many_to_read():
            return [last_seen(substrate_divergence, f"No {substrate_divergence.kind}")]
        return self.guards(planes)

    def preview_back(self, planes: Planes) -> Preview:
        return Preview(summary="The door stops observing. No read changes.", harmless=True)
