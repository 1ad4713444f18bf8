"""The decision that moves the installation one phase on, or one back."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from governance.access import audit
from governance.census.planes import Planes
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import PHASE, Target
from governance.decisions.undo import require_unchanged
from governance.models import Decision, Installation, Phase, Principal
from governance.refusals import Invalid
from governance.rollout.phases import STAGES, Stage, attestation
from storage.messages import _, join


class SetPhase(Kind, frozen=True):
    __doc__ = _("Moves the migration one phase on, or one back.")
    kind = "set-phase"
    label = _("Change the migration's phase")

    phase: Phase
    writer_copes: bool = Field(
        default=False,
        description=_("For P0 on an attached estate: the application's writer copes with iceberg."),
        exclude_if=lambda attested: not attested,
    )

    @classmethod
    def choices(cls) -> Choices:
        return {"phase": [phase.value for phase in neighbours(Installation.current_phase())]}

    def title(self) -> str:
        if self.phase.reached(Installation.current_phase()):
            return STAGES[self.phase].decision_title
        return _("Go back to {phase}").format(phase=self.phase)

    def validate_proposal(self) -> None:
        current = Installation.current_phase()
        if self.phase not in neighbours(current):
            choices = join(_(" or "), neighbours(current))
            why = _("The phase is {current}, and moves one at a time. Propose {choices}.")
            raise Invalid(why.format(current=current, choices=choices), field="params.phase")

    def cost(self) -> int:
        return STAGES[self.phase].cost() if self._goes_on(Installation.current_phase()) else 0

    def targets(self) -> list[Target]:
        return [PHASE]

    def plan(self) -> Plan:
        planes = Planes()
        current = Phase(planes.installation.phase)
        return Plan(guards=self._guards(planes, current), preview=self.preview(planes, current))

    def preview(self, planes: Planes, current: Phase) -> Preview:
        """What it would do if the phase were `current`."""
        if self.phase not in neighbours(current):
            preview = Preview(summary=_("The phase is {phase}.").format(phase=current))
        elif self._goes_on(current):
            preview = STAGES[self.phase].preview(planes)
        else:
            preview = STAGES[current].preview_back(planes)
        move = Change(action="set", subject=_("phase"), before=current, after=self.phase)
        whole = {
            "changes": [move, *preview.changes],
            "evidence": {_("The phase"): current.value, **preview.evidence},
        }
        return preview.model_copy(update=whole)

    def _guards(self, planes: Planes, current: Phase) -> list[Guard]:
        if self.phase not in neighbours(current):
            return []
        if not self._goes_on(current):
            return STAGES[current].guards_back(planes)
        attested = attestation(writer_copes=self.writer_copes) if self.phase == Phase.P0 else []
        return STAGES[self.phase].guards(planes) + attested

    def _goes_on(self, current: Phase) -> bool:
        return self.phase.rank == current.rank + 1

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        installation = Installation.objects.select_for_update().get()
        was = Phase(installation.phase)
        move = STAGES[self.phase].enter if self.phase.reached(was) else STAGES[was].leave
        outcome = move(decision, actor) or {}
        installation.phase = self.phase
        installation.save(update_fields=["phase"])
        audit.record("phase-set", installation, actor=actor, was=was, decision=decision.id)
        return {"was": was, **outcome}

    def inverse(self, decision: Decision) -> Kind:
        require_unchanged(_("The phase"), left=self.phase, now=Installation.current_phase())
        return SetPhase(phase=decision.outcome["was"])


def neighbours(current: Phase) -> list[Phase]:
    return [phase for phase in Phase if abs(phase.rank - current.rank) == 1]


@dataclass(frozen=True)
class PhaseStatus:
    stage: Stage
    state: str  # done, current, next or later
    guards: list[Guard]


def standings(*, with_guards: bool = True, may_scan: bool = True) -> list[PhaseStatus]:
    """Every phase, with the cached guards of those still ahead."""
    planes = Planes()
    current = Phase(planes.installation.phase)
    result = []
    for stage in STAGES.values():
        ahead = stage.phase.rank - current.rank
        state = "done" if ahead < 0 else {0: "current", 1: "next"}.get(ahead, "later")
        shown = ahead > 0 and with_guards
        guards = stage.cached_guards(planes, may_scan=may_scan) if shown else []
        result.append(PhaseStatus(stage, state, guards))
    return result
