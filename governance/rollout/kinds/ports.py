"""Decisions that add a port or remove one."""

from typing import Annotated, Any

from pydantic import Field

from governance.census.planes import Planes
from governance.decisions.kind import Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.door.routing import PortFacts
from governance.estate.attach.mapping import PORT
from governance.models import Decision, Installation, Phase, Port, Principal
from governance.rollout import canaries
from governance.rollout.exposure import reroute
from governance.rollout.kinds.base import OnPort


class AddPort(Kind, frozen=True):
    """Registers a consumer of rows. A strict port is never served a mirror that lags."""

    kind = "add-port"

    name: Annotated[str, Field(pattern=PORT)]
    description: Text | None = None
    strict: bool = True

    def title(self) -> str:
        return f"Add the port {self.name}"

    def plan(self) -> Plan:
        rerouting = reroute(Planes(), added=self._facts())
        guard = Guard.that(
            "The name is free",
            not Port.objects.filter(name=self.name).exists(),
            yes="No port has it.",
            no=f"There is already a port {self.name}.",
        )
        authority = "the column" if self._facts().column_share else "flags"
        added = Change(action="add", subject=self.name)
        preview = rerouting.preview(f"{self.name} starts under {authority}.", added, figures={})
        return Plan(guards=[guard], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> None:
        Port.objects.create(**vars(self._facts()), description=self.description or "")

    def inverse(self, decision: Decision) -> Kind:
        return RemovePort(port=self.name)

    def _facts(self) -> PortFacts:
        """From P4 flags would expose every native, so a port is born under the column."""
        return PortFacts(
            self.name, self.strict, 100 * Installation.current_phase().reached(Phase.P4)
        )


class RemovePort(OnPort, frozen=True):
    """Removes a port, so that reads which name it are refused."""

    kind = "remove-port"

    def title(self) -> str:
        return f"Remove the port {self.port}"

    def plan(self) -> Plan:
        reads = canaries.fresh(self.target().name).exclude(source="replay").count()
        preview = Preview(
            summary=f"A read that names {self.port} is refused. Its flags are kept.",
            changes=[Change(action="remove", subject=self.port)],
            harms=[f"It was seen to serve {reads} reads in the last day."] if reads else [],
            recommendation="review",
        )
        return Plan(guards=[], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        port = self.target()
        canaries.stop(canaries.running(self.port), decision.reason, actor)
        canaries.move_mirrors_back(self.port)
        port.delete()
        return {"description": port.description or None, "strict": port.strict}

    def inverse(self, decision: Decision) -> Kind:
        return AddPort(name=self.port, **decision.outcome)
