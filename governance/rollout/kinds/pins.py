"""Decisions that pin one dataset's reads to a side, or bring back the flags that a pin replaced."""

from typing import Any, Literal

from governance.census.planes import Planes
from governance.datasets.commits import lock_for_write
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import ROUTES, Target
from governance.decisions.undo import Undo, require_unchanged
from governance.models import Canary, Decision, MovedMirror, Principal, ReadFlag, ReadMode
from governance.refusals import Invalid
from governance.rollout import canaries
from governance.rollout.kinds.base import OnDataset
from governance.rollout.kinds.flags import UNSET, flaggable, preview_reads, refuse_if_flags_are_moot
from storage.messages import _

# One dataset's read modes, by port. The one for every port has the empty name.
Modes = dict[str, str]
EVERY_PORT = ""
MODES = {"postgres": ReadMode.OFF.value, "iceberg": ReadMode.ICEBERG.value}


class Pin(OnDataset, frozen=True):
    __doc__ = _(
        "Holds one dataset's reads to a side, in place of any flags that it has for single ports."
    )
    kind = "pin"
    label = _("Hold a dataset's reads to one side")

    substrate: Literal["postgres", "iceberg", "unset"]

    @classmethod
    def choices(cls) -> Choices:
        return {"object": flaggable()}

    def title(self) -> str:
        if self.substrate == UNSET:
            return _("Unpin {dataset}").format(dataset=self.dataset())
        title = _("Pin the reads of {dataset} to {substrate}")
        return title.format(dataset=self.dataset(), substrate=self.substrate)

    def validate_proposal(self) -> None:
        refuse_if_flags_are_moot(self.dataset())
        if not (guard := self._side_has_its_rows()).passed:
            raise Invalid(guard.detail, field="params.substrate")

    def cost(self) -> int:
        return 0

    def targets(self) -> list[Target]:
        return [*super().targets(), ROUTES]

    def lock(self) -> None:
        lock_for_write(self.dataset().id)

    def plan(self) -> Plan:
        return Plan(guards=[self._side_has_its_rows()], preview=self.preview(self._wanted()))

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        before, wanted = self.modes(), self._wanted()
        outcome: dict[str, Any] = {"was": _side(before)}
        # A pin can bring back only another pin.
        if any(port or mode == ReadMode.SHADOW for port, mode in before.items() - wanted.items()):
            moved = MovedMirror.objects.filter(dataset=self.object).values_list("port", flat=True)
            outcome |= {"flags": before, "set_by_canaries": sorted(moved)}
        self.store(wanted)
        return outcome

    def inverse(self, decision: Decision) -> Kind | None:
        self.require_standing()
        if "flags" in decision.outcome:
            return RestoreFlags(decision=decision.id)
        was = decision.outcome["was"]
        return Pin(object=self.object, substrate=was) if was != self.substrate else None

    def require_standing(self) -> None:
        require_unchanged(_("The flag"), left=self.substrate, now=_side(self.modes()))

    def modes(self) -> Modes:
        flags = ReadFlag.objects.filter(dataset=self.object).values_list("port", "mode")
        return {port or EVERY_PORT: mode for port, mode in flags}

    def preview(self, wanted: Modes) -> Preview:
        """Previews giving the dataset these flags, and no others."""
        planes, dataset, now = Planes(), self.dataset(), self.modes()
        flags = {key: mode for key, mode in planes.flags.items() if key[0] != self.object}
        flags |= {(self.object, port or None): mode for port, mode in wanted.items()}
        changes, evidence = [], {_("The flag"): _side(now)}
        for port in sorted({port for port, __ in now.items() ^ wanted.items()}):
            if port == EVERY_PORT:
                before, after = _side(now, exactly=True), _side(wanted, exactly=True)
                changes.append(Change.to(dataset, "pin", before=before, after=after))
                continue
            before, after = now.get(port, UNSET), wanted.get(port, UNSET)
            name = _("Its flag for {port}").format(port=port)
            changes.append(Change.to(dataset, "set", before=before, after=after, note=name))
            evidence[name] = before
        return preview_reads(planes, flags, changes, evidence)

    def store(self, wanted: Modes) -> None:
        now, flags = self.modes(), ReadFlag.objects.filter(dataset=self.object)
        for port, __ in now.items() - wanted.items():
            flags.filter(port=port or None).delete()
            MovedMirror.objects.filter(dataset=self.object, port=port).delete()
        for port, mode in wanted.items() - now.items():
            ReadFlag.objects.create(dataset_id=self.object, port=port or None, mode=mode)

    def _wanted(self) -> Modes:
        if self.substrate == UNSET:
            return {port: mode for port, mode in self.modes().items() if port != EVERY_PORT}
        return {EVERY_PORT: MODES[self.substrate]}

    def _side_has_its_rows(self) -> Guard:
        dataset = self.dataset()
        return Guard.that(
            _("No native is pinned to PostgreSQL"),
            not (dataset.native and self.substrate == "postgres"),
            yes=_("This pins no native there."),
            no=_(
                "{dataset} is a native, and PostgreSQL lacks its rows. To move them there, propose "
                "demote."
            ).format(dataset=dataset),
        )


def _side(modes: Modes, *, exactly: bool = False) -> str:
    """The side that serves every port. A shadow serves PostgreSQL, but is no pin."""
    mode = modes.get(EVERY_PORT, UNSET)
    return "postgres" if mode == ReadMode.OFF or (mode == ReadMode.SHADOW and not exactly) else mode


class RestoreFlags(Undo, frozen=True):
    __doc__ = _("Takes back a pin, and gives the dataset the flags that the pin replaced.")
    kind = "restore-flags"
    label = _("Bring back the flags that a pin replaced")
    takes_back = Pin.kind

    @classmethod
    def choices(cls) -> Choices:
        return {"decision": cls.not_undone().filter(outcome__has_key="flags")}

    def validate_proposal(self) -> None:
        if "flags" not in self.original().outcome:
            raise Invalid(_("That pin replaced no flag."), field="params.decision")
        self._pin().require_standing()

    def targets(self) -> list[Target]:
        return self._pin().targets()

    def lock(self) -> None:
        self._pin().lock()

    def plan(self) -> Plan:
        return Plan(guards=[], preview=self._pin().preview(self._wanted()))

    def apply(self, decision: Decision, actor: Principal) -> None:
        pin = self._pin()
        returning = self._wanted().keys() - pin.modes().keys()
        pin.store(self._wanted())
        for port in returning & set(self.original().outcome["set_by_canaries"]):
            MovedMirror.objects.create(port=port, dataset_id=pin.object)

    def _pin(self) -> Pin:
        return Pin.model_validate(self.original().params)

    def _wanted(self) -> Modes:
        """Flags set since stay. A canary's flag returns only while that canary's others stand."""
        was = self.original().outcome
        ended = {port for port in was["set_by_canaries"] if not _is_moving_mirrors(port)}
        since = {port: mode for port, mode in self._pin().modes().items() if port != EVERY_PORT}
        return {port: mode for port, mode in was["flags"].items() if port not in ended} | since


def _is_moving_mirrors(port: str) -> bool:
    is_running = canaries.running(port).filter(moves=Canary.Moves.MODE).exists()
    return is_running or MovedMirror.objects.filter(port=port).exists()
