"""Decisions that add a port or remove one."""

from typing import Annotated, Any

from pydantic import Field

from governance.census.planes import Planes
from governance.decisions.kind import Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import PHASE, ROUTES, Target
from governance.decisions.undo import Undo
from governance.door.routing import PortFacts
from governance.estate.attach.mapping import PORT
from governance.models import Decision, Installation, Phase, Port, Principal
from governance.refusals import Invalid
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
        return self.plan_at(_first_share())

    def plan_at(self, share: int) -> Plan:
        rerouting = reroute(Planes(), added=PortFacts(self.name, self.strict, share))
        no = _("There is already a port {name}.").format(name=self.name)
        guard = Guard.that(
            _("The name is free"), not self._exists(), yes=_("No port has it."), no=no
        )
        authority = {0: _("flags"), 100: _("the column")}.get(share)
        authority = authority or _("the column for {share}% of datasets").format(share=share)
        summary = _("{name} starts under {authority}.").format(name=self.name, authority=authority)
        preview = rerouting.preview(summary, Change(action="add", subject=self.name), figures={})
        return Plan(guards=[guard], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> None:
        self.create_at(_first_share())

    def create_at(self, share: int) -> None:
        described = self.description or ""
        Port.objects.create(
            name=self.name, strict=self.strict, column_share=share, description=described
        )

    def inverse(self, decision: Decision) -> Kind | None:
        return RemovePort(port=self.name) if self._exists() else None

    def _exists(self) -> bool:
        return Port.objects.filter(name=self.name).exists()


def _first_share() -> int:
    """From P4 flags would expose every native, so a new port starts under the column."""
    return 100 if Installation.current_phase().reached(Phase.P4) else 0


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
            changes=[
                Change(action="remove", subject=self.port),
                *canaries.stops(canaries.running(self.port)),
                *canaries.moves_back(self.port, Planes()),
            ],
            harms=[harm.format(n=reads)] if reads else [],
            recommendation="review",
        )
        return Plan(guards=[], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        port = self.target()
        canaries.stop(canaries.running(self.port), decision.reason, actor)
        canaries.move_mirrors_back(self.port)
        port.delete()
        return {
            "description": port.description or None,
            "strict": port.strict,
            "share": port.column_share,
        }

    def inverse(self, decision: Decision) -> Kind | None:
        if Port.objects.filter(name=self.port).exists():
            return None
        return RestorePort(decision=decision.id)


def _added(removal: Decision) -> AddPort:
    was = removal.outcome
    # Not checked again: a mapping may have given it a name or a description that a form may not.
    return AddPort.model_construct(
        name=removal.params["port"], description=was["description"], strict=was["strict"]
    )


class RestorePort(Undo, frozen=True):
    __doc__ = _("Takes back a remove-port, with the share that the port had under the column.")
    kind = "restore-port"
    label = _("Bring back a removed port")
    takes_back = RemovePort.kind

    def validate_proposal(self) -> None:
        if not self.original().outcome:
            raise Invalid(_("That decision removed nothing."), field="params.decision")

    def targets(self) -> list[Target]:
        return _added(self.original()).targets()

    def plan(self) -> Plan:
        return _added(self.original()).plan_at(self._share())

    def apply(self, decision: Decision, actor: Principal) -> None:
        _added(self.original()).create_at(self._share())

    def inverse(self, decision: Decision) -> Kind | None:
        return _added(self.original()).inverse(decision)

    def _share(self) -> int:
        may_use_column = Installation.current_phase().reached(Phase.P3)
        return max(self.original().outcome.get("share", 0) * may_use_column, _first_share())
