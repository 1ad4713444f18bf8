"""Decisions that add a port or remove one."""

from typing import Annotated, Any

from pydantic import Field

from governance.census.planes import Planes
from governance.decisions.kind import Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import PHASE, ROUTES, Target
from governance.door.routing import PortFacts
from governance.estate.attach.mapping import PORT
from governance.models import Decision, Installation, Phase, Port, Principal
from governance.rollout import canaries
from governance.rollout.exposure import reroute
from governance.rollout.kinds.base import OnPort
from storage.messages import _


class AddPort(Kind, frozen=True):
    __doc__ = _("Registers a consumer of rows. A strict port is never served a mirror that lags.")
    kind = "add-port"
    label = _("Add a port")

    name: Annotated[str, Field(pattern=PORT)]
    description: Text | None = None
    strict: bool = True

    def title(self) -> str:
        return _("Add the port {name}").format(name=self.name)

    def targets(self) -> list[Target]:
        return [PHASE.shared, ROUTES, Target.of("port", self.name)]

    def plan(self) -> Plan:
        rerouting = reroute(Planes(), added=self._facts())
        is_free = not Port.objects.filter(name=self.name).exists()
        no = _("There is already a port {name}.").format(name=self.name)
        guard = Guard.that(_("The name is free"), is_free, yes=_("No port has it."), no=no)
        authority = _("the column") if self._facts().column_share else _("flags")
        summary = _("{name} starts under {authority}.").format(name=self.name, authority=authority)
        preview = rerouting.preview(summary, Change(action="add", subject=self.name), figures={})
        return Plan(guards=[guard], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> None:
        Port.objects.create(**vars(self._facts()), description=self.description or "")

    def inverse(self, decision: Decision) -> Kind:
        return RemovePort(port=self.name)

    def _facts(self) -> PortFacts:
        """From P4 flags would expose every native, so a new port starts under the column."""
        share = 100 if Installation.current_phase().reached(Phase.P4) else 0
        return PortFacts(self.name, self.strict, share)


class RemovePort(OnPort, frozen=True):
    __doc__ = _("Removes a port, so that reads which name it are refused.")
    kind = "remove-port"
    label = _("Remove a port")

    def title(self) -> str:
        return _("Remove the port {port}").format(port=self.port)

    def plan(self) -> Plan:
        reads = canaries.fresh(self.target().name).exclude(source="replay").count()
        summary = _("A read that names {port} is refused. Its flags are kept.")
        harm = _("It was seen to serve {n} reads in the last day.")
        preview = Preview(
            summary=summary.format(port=self.port),
            changes=[Change(action="remove", subject=self.port)],
            harms=[harm.format(n=reads)] if reads else [],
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
