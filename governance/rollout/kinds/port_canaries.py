"""Decisions that start a port's canary, stop it, or take back what it moved."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar

from django.conf import settings
from django.db.models import Q
from pydantic import AfterValidator, Field

from governance.census.planes import Planes
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import PHASE, ROUTES, Target
from governance.decisions.undo import require_unchanged
from governance.door.routing import mode_of, percentile
from governance.models import Canary, Decision, MovedMirror, Phase, Port, Principal, ReadMode
from governance.rollout import canaries
from governance.rollout.exposure import reroute
from governance.rollout.kinds.base import OnPort, phase_guard, port_names
from governance.rollout.kinds.flags import SetReadFlag
from governance.rollout.phases import cost_of_natives
from storage.messages import _, ngettext

Moves = Canary.Moves


def _rising(steps: list[int]) -> list[int]:
    if steps != sorted(set(steps)):
        raise ValueError(_("each step must be larger than the one before"))
    return steps


Steps = Annotated[
    list[Annotated[int, Field(ge=1, le=100)]],
    Field(min_length=1, max_length=10, description=_("Per cent of datasets, rising.")),
    AfterValidator(_rising),
]


class StartCanary(OnPort, ABC, frozen=True):
    moves: ClassVar[Canary.Moves]

    steps: Steps = [10, 50, 100]

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        was = self.current()
        canary = canaries.start(self.port, self.moves, self.steps, decision, actor)
        return {"canary": canary.id, "was": was}

    @abstractmethod
    def current(self) -> int | str:
        """What the canary moves, as it is now."""

    def shared_guards(self, share: int) -> list[Guard]:
        yes = _("The port is at {share}%.").format(share=share)
        no = _("The port is at {share}% already. Start from there.").format(share=share)
        grows = Guard.that(_("Membership only grows"), self.steps[0] >= share, yes=yes, no=no)
        running, yes = canaries.running(self.port).first(), _("The port has no running canary.")
        no = _("Its {canary} has not passed its last step. Wait for its verdict, or stop it.")
        no = no.format(canary=running)
        return [grows, Guard.that(_("No step is being judged"), running is None, yes=yes, no=no)]

    @property
    def history(self) -> dict[str, str]:
        """Evidence by which a request for the next step goes stale if the one before fails."""
        ended_badly = (Canary.State.HELD, Canary.State.ROLLED_BACK, Canary.State.STOPPED)
        failures = Canary.objects.filter(port=self.port, state__in=ended_badly).count()
        return {_("The count of this port's failed or stopped canaries"): str(failures)}

    @property
    def path(self) -> str:
        return ", ".join(f"{step}%" for step in self.steps)


class PortAuthority(StartCanary, frozen=True):
    __doc__ = _("Starts a canary that puts a port under the column, which fixes its exposed pairs.")
    kind = "port-authority"
    label = _("Let a port read each dataset where it lives")
    moves = Moves.AUTHORITY

    @classmethod
    def choices(cls) -> Choices:
        held = Canary.objects.filter(state=Canary.State.HELD).values("port")
        return {"port": port_names(Port.objects.filter(Q(column_share__lt=100) | Q(name__in=held)))}

    def title(self) -> str:
        return _("Put {port} under the column: {path}").format(port=self.port, path=self.path)

    def cost(self) -> int:
        return cost_of_natives()

    def targets(self) -> list[Target]:
        """Not the routes: the column exposes nothing, and the guard may take long."""
        return [PHASE.shared, Target.of("port", self.port)]

    def plan(self) -> Plan:
        planes = Planes()
        guards = [
            phase_guard(Phase.P3),
            canaries.no_discrepancy(planes),
            self._off_ports_first(planes),
            self._observed(),
            *self.shared_guards(self.target().column_share),
        ]
        return Plan(guards=guards, preview=self.preview(planes))

    def preview(self, planes: Planes) -> Preview:
        now = self.target().column_share
        rerouting = reroute(planes, shares={self.port: self.steps[-1]})
        share = Change(action="set", subject=self.port, before=f"{now}%", after=self.path)
        summary = ngettext(
            "The column rules {port}, a step at a time as each passes. "
            "That fixes {n} exposed pair.",
            "The column rules {port}, a step at a time as each passes. "
            "That fixes {n} exposed pairs.",
            len(rerouting.fixed),
        ).format(port=self.port)
        return rerouting.preview(summary, share, recommendation="approve", evidence=self.history)

    def inverse(self, decision: Decision) -> Kind | None:
        was, now, canary = decision.outcome["was"], self.current(), decision.canaries.get()
        if now > canary.share:
            require_unchanged(_("The port's share"), left=f"{canary.share}%", now=f"{now}%")
        if now > was:
            return ReturnToFlags(port=self.port, share=was)
        return StopCanary(port=self.port) if canary.state == Canary.State.RUNNING else None

    def current(self) -> int:
        return self.target().column_share

    def _off_ports_first(self, planes: Planes) -> Guard:
        mode = {port.name: mode_of(planes.flags, None, port.name)[0] for port in planes.ports}
        waiting = [
            p.name for p in planes.ports if mode[p.name] == ReadMode.OFF and p.column_share < 100
        ]
        return Guard.clear_of(
            _("Ports in mode off go first"),
            waiting if mode[self.port] == ReadMode.ICEBERG else [],
            yes=_("No port with more to gain is waiting."),
            no=_("The column fixes something on these, so put them wholly under it first"),
        )

    def _observed(self) -> Guard:
        seen = canaries.count(canaries.fresh(self.port), self.moves).good
        needed = settings.CANARY_SAMPLES
        yes = _("{n} good reads in the last day, of {needed} needed.").format(n=seen, needed=needed)
        no = yes + " " + _("Replay the port.")
        return Guard.that(_("Enough fresh observations"), seen >= needed, yes=yes, no=no)


class PortMode(StartCanary, frozen=True):
    __doc__ = _(
        "Starts a canary that serves a port's mirrors from Iceberg, and rolls back on a mismatch."
    )
    kind = "port-mode"
    label = _("Let a port read mirrors from Iceberg")
    moves = Moves.MODE

    @classmethod
    def choices(cls) -> Choices:
        flags = Planes().flags
        modes = {name: mode_of(flags, None, name)[0] for name in port_names()}
        return {"port": [name for name, mode in modes.items() if mode != ReadMode.ICEBERG]}

    def title(self) -> str:
        title = _("Serve the mirrors of {port} from Iceberg: {path}")
        return title.format(port=self.port, path=self.path)

    def plan(self) -> Plan:
        planes = Planes()
        mode = mode_of(planes.flags, None, self.target().name)[0]
        moving = canaries.movable_mirrors(self.port, self.steps[-1], planes)
        moved = MovedMirror.objects.filter(port=self.port).values_list("dataset", flat=True)
        share = max((percentile(self.port, each) + 1 for each in moved), default=0)
        no = _("No mirror of {port} follows a mode other than iceberg.")
        something = Guard.that(
            _("There is something to move"),
            mode != ReadMode.ICEBERG and bool(moving or moved),
            yes=_("The mode is {mode}.").format(mode=mode),
            no=no.format(port=self.port),
        )
        guards = [phase_guard(Phase.P2), something, *self.shared_guards(share)]
        whole = {**planes.flags, (None, self.port): ReadMode.ICEBERG}
        rerouting = reroute(planes, flags=whole if self.steps[-1] == 100 else planes.flags)
        last = SetReadFlag(port=self.port, mode="iceberg").changes(ReadMode.ICEBERG.value)
        preview = Preview(
            summary=_(
                "{n} mirrors are read from Iceberg, a step at a time, and compared with "
                "PostgreSQL. A mismatch rolls them all back by itself."
            ).format(n=len(moving)),
            changes=[
                *(Change.to(each, "set", before=mode, after="iceberg") for each in moving),
                *(last if self.steps[-1] == 100 else []),
                *rerouting.changes,
            ],
            figures={"mirrors": len(moving), "mended": len(rerouting.fixed)},
            advice=_("Once 100% passes, the port's own mode becomes iceberg."),
            evidence={_("The port's mode"): mode, **self.history},
        )
        return Plan(guards=guards, preview=preview)

    def inverse(self, decision: Decision) -> Kind | None:
        canary, was = decision.canaries.get(), decision.outcome["was"]
        if canary.state == Canary.State.PASSED and canary.share == 100:
            require_unchanged(_("The port's mode"), left=ReadMode.ICEBERG.value, now=self.current())
            if isinstance(was, int):  # An earlier release kept the port's share here.
                was = decision.preview["evidence"]["The port's mode"]
            return SetReadFlag(port=self.port, mode=was)
        has_moved = MovedMirror.objects.filter(port=self.port).exists()
        stands = canary.state == Canary.State.RUNNING or has_moved
        return StopCanary(port=self.port) if stands and canary == _latest(self.port) else None

    def current(self) -> str:
        return SetReadFlag(port=self.port, mode="iceberg").current()


def _latest(port: str) -> Canary | None:
    return Canary.objects.filter(port=port).order_by("started_at").last()


class StopCanary(OnPort, frozen=True):
    __doc__ = _("Stops a canary. Authority stays at its share, and mirrors moved by mode go back.")
    kind = "stop-canary"
    label = _("Stop a canary")

    @classmethod
    def choices(cls) -> Choices:
        moved = MovedMirror.objects.values_list("port", flat=True).distinct()
        return {"port": sorted({*canaries.running().values_list("port", flat=True), *moved})}

    def title(self) -> str:
        return _("Stop the canary of {port}").format(port=self.port)

    def targets(self) -> list[Target]:
        """Nothing that a scan may hold: a stop must not wait."""
        return [ROUTES]

    def plan(self) -> Plan:
        running = canaries.running(self.target().name).first()
        moved = MovedMirror.objects.filter(port=self.port).count()
        yes = _("A canary is running, or has moved mirrors.")
        no = _("{port} has no running canary.").format(port=self.port)
        guard = Guard.that(_("There is something to stop"), bool(running or moved), yes=yes, no=no)
        summary = _("It takes no further step, and no native changes its route.")
        if moved:
            back = _("The {n} mirrors that it moved follow the port's mode again.")
            summary += " " + back.format(n=moved)
        changes = canaries.stops(canaries.running(self.port)) + canaries.moves_back(
            self.port, Planes()
        )
        # A later canary is not the one that the proposer meant.
        count = Canary.objects.filter(port=self.port).count()
        evidence = {_("The count of this port's canaries"): str(count)}
        preview = Preview(summary=summary, changes=changes, evidence=evidence, harmless=True)
        return Plan(guards=[guard], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> None:
        canaries.stop(canaries.running(self.port), decision.reason, actor)
        canaries.move_mirrors_back(self.port)


class ReturnToFlags(OnPort, frozen=True):
    __doc__ = _("Lowers a port's share under the column, which can expose natives again.")
    kind = "return-to-flags"
    label = _("Return a port to its flags")

    share: Annotated[int, Field(ge=0, le=99, description=_("Per cent left under the column."))] = 0

    @classmethod
    def choices(cls) -> Choices:
        return {"port": port_names(Port.objects.exclude(column_share=0))}

    def title(self) -> str:
        if self.share:
            title = _("Return {port} to flags, but for {share}%")
            return title.format(port=self.port, share=self.share)
        return _("Return {port} to flags").format(port=self.port)

    def plan(self) -> Plan:
        planes, now = Planes(), self.target().column_share
        rerouting = reroute(planes, shares={self.port: self.share})
        is_kept = not Phase(planes.installation.phase).reached(Phase.P4)
        yes = _("Native writers still record the sync rows that flags ask for.")
        no = _("From P4 natives have no sync rows, and flags would expose them. Go back to P3.")
        oracle_kept = Guard.that(_("The oracle is still kept"), is_kept, yes=yes, no=no)
        yes, no = _("It is {share}%.").format(share=now), _("It is {share}% already.")
        falls = Guard.that(_("The share falls"), self.share < now, yes=yes, no=no.format(share=now))
        share = Change(action="set", subject=self.port, before=f"{now}%", after=f"{self.share}%")
        summary = ngettext(
            "Flags rule {port} again. That exposes {n} pair.",
            "Flags rule {port} again. That exposes {n} pairs.",
            len(rerouting.exposed),
        ).format(port=self.port)
        stops = canaries.stops(canaries.running(self.port).filter(moves=Moves.AUTHORITY))
        preview = rerouting.preview(summary, share, *stops, harmless=rerouting.harmless)
        return Plan(guards=[oracle_kept, falls], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        was = self.target().column_share
        canaries.stop_authority(self.port, decision, actor)
        Port.objects.filter(name=self.port).update(column_share=self.share)
        return {"was": was}

    def inverse(self, decision: Decision) -> Kind:
        now = self.target().column_share
        require_unchanged(_("The port's share"), left=f"{self.share}%", now=f"{now}%")
        return PortAuthority(port=self.port, steps=[decision.outcome["was"]])
