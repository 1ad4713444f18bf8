"""Works out the decisions that take the estate from here to healthy, in order and by goal.

It reads only the database and the findings, so a page can show it to anyone. Previews and guards
come when the plan is proposed.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import takewhile
from uuid import UUID

from governance.decisions import guard_runs, proposals
from governance.decisions.kind import Kind
from governance.door import routing_facts
from governance.door.routing import mode_of
from governance.estate.attachment import current_mode
from governance.models import Census, Decision, Finding, Installation, Phase, Port, Principal
from governance.models.births import Stamp
from governance.models.routing import ReadFlag, ReadMode
from governance.planning import runs
from governance.planning.exposure import Exposure
from governance.planning.kinds.run_plan import MAX_STEPS, RunPlan, StepParams
from governance.planning.questions import Question, about_rows, about_the_writer
from governance.planning.remedies import gathered, steps_from
from governance.refusals import Conflict, Invalid
from governance.rollout import canaries
from governance.rollout.kinds.port_canaries import PortAuthority
from governance.rollout.kinds.set_phase import SetPhase
from storage.messages import _, join

MAX_FINDINGS = 1000


@dataclass(frozen=True)
class Obstacle:
    """Something that no decision removes. The steps after it have to wait."""

    why: str
    finding: Finding | None = None


Item = Kind | Question | Obstacle


@dataclass(frozen=True)
class Goal:
    key: str
    title: str
    purpose: str
    items: list[Item]
    # Whether somebody is being hurt until it is reached.
    urgent: bool = False
    # The goals that are not reached yet, and must come first.
    after: list["Goal"] = field(default_factory=list)
    # False if the latest census could not look at all that it is about.
    measured: bool = True

    @property
    def ready(self) -> list[Kind | Question]:
        """The steps that a plan can take."""
        if any(len(goal.ready) < len(goal.items) for goal in self.after):
            return []
        clear = takewhile(lambda item: not isinstance(item, Obstacle), self.items)
        return [item for item in clear if not isinstance(item, Obstacle)]


def current_goals(exposure: Exposure) -> list[Goal]:
    """Returns every goal in order. One that is reached has no items."""
    estate = Survey()
    drift = estate.goal(
        "drift",
        _("Give every tenant its own storage back"),
        _("Corrects Carbon's record of where each tenant's files go. No file moves."),
        estate.remedies("prefix-drift", "ungranted-warehouse"),
        kinds=["prefix-drift", "ungranted-warehouse"],
        urgent=True,
    )
    reads = estate.goal(
        "reads",
        _("Let every port read every dataset"),
        _("Records where the rows really are, then switches each failing port, bit by bit."),
        list(estate.towards_reads(exposure.ports)),
        kinds=["substrate-divergence", "stranded-rows", "unsealed-write"],
        urgent=True,
    )
    syncs = estate.goal(
        "syncs",
        _("Restart the copies that are stuck"),
        _("Make sure first that the writer which started each is no longer running."),
        estate.remedies("stuck-sync"),
        kinds=["stuck-sync"],
    )
    finish = estate.goal(
        "finish",
        _("Finish the migration"),
        _("Switches the other ports too, so that none depends on the old flags for a native."),
        list(estate.towards_the_end()),
        after=[reads, syncs],
    )
    tidy = estate.goal(
        "tidy",
        _("Tidy up"),
        _("Deletes spare copies of rows, and gives tables the default file size and retention."),
        estate.remedies("leftover-rows", "undeclared-layout", "undeclared-retention"),
        kinds=["leftover-rows", "undeclared-layout", "undeclared-retention"],
        after=[reads],
    )
    return [drift, reads, syncs, finish, tidy]


def suggested(goals: list[Goal]) -> list[Goal]:
    """The goals for the next plan: the urgent ones, or else all that can be started."""
    ready = [goal for goal in goals if goal.ready]
    return [goal for goal in ready if goal.urgent] or ready


def open_plan() -> Decision | None:
    """The plan that is running, or else one that waits to be approved or to start."""
    plans = Decision.objects.filter(kind=RunPlan.kind).select_related("proposer", "decider", "run")
    waiting = plans.filter(state__in=Decision.OPEN).order_by("proposed_at")
    return plans.filter(run__in=runs.running()).first() or waiting.first()


def plan_for(goals: list[Goal], chosen: Collection[str], answers: Mapping[str, str]) -> RunPlan:
    """Makes the plan for the chosen goals, up to as many steps as one may have."""
    items: list[Kind | Question] = []
    for goal in (each for each in goals if each.key in chosen):
        if missing := [each.title for each in goal.after if each.key not in chosen]:
            why = _("“{goal}” has to follow “{others}”. Choose that too.")
            raise Invalid(why.format(goal=goal.title, others=join("”, “", missing)), field="goals")
        items += goal.ready
    if not items:
        raise Invalid(_("Choose a goal that has steps left."), field="goals")
    kinds = (i.answered(answers) if isinstance(i, Question) else i for i in items[:MAX_STEPS])
    return RunPlan(steps=[StepParams.of(kind) for kind in kinds])


def propose_plan(plan: RunPlan, reason: str, *, actor: Principal) -> Decision:
    if Decision.objects.filter(kind=RunPlan.kind, state__in=Decision.OPEN).exists():
        raise Conflict(_("A plan is waiting already. Approve it, or cancel it."))
    previewed = partial(guard_runs.plan_for, actor=actor)
    return proposals.propose(plan, reason, plan=previewed, actor=actor)


class Survey:
    """Lists steps from the findings, and remembers the phase and ports that those so far reach."""

    def __init__(self) -> None:
        self.phase = Installation.current_phase()
        self.census = Census.objects.measured().first()
        self.ports = list(Port.objects.filter(column_share__lt=100).order_by("name"))
        self.flags = routing_facts.flags(ReadFlag)
        self.judged = set(canaries.running().values_list("port", flat=True))

    def goal(
        self,
        key: str,
        title: str,
        purpose: str,
        items: list[Item],
        *,
        kinds: Collection[str] = (),
        after: Collection[Goal] = (),
        urgent: bool = False,
    ) -> Goal:
        counts = self.census.counts if self.census else {}
        measured = all(counts.get(kind) is not None for kind in kinds)
        return Goal(key, title, purpose, items, urgent, [g for g in after if g.items], measured)

    def remedies(self, *kinds: str) -> list[Item]:
        findings = [each for kind in kinds for each in self._found(kind) if each.state == "open"]
        proposed = (remedy.proposal for remedy in gathered(findings))
        return [each for each in proposed if each and not self._taken(each)]

    def towards_reads(self, exposed: list[str]) -> Iterator[Item]:
        divergent = {each.dataset_id: each for each in self._found("substrate-divergence")}
        is_stamping = bool(divergent) and not self.phase.reached(Phase.P1)
        settling = self._settling(divergent, is_stamping=is_stamping)
        if is_stamping or settling:
            yield from self._phases_to(Phase.P1 if is_stamping else Phase.P0)
        yield from settling
        if any(port.name in exposed for port in self.ports):
            yield from self._phases_to(Phase.P3)
            yield from self._moving([p for p in self.ports if p.name in exposed or self._is_off(p)])

    def towards_the_end(self) -> Iterator[Item]:
        yield from self._phases_to(Phase.P3)
        yield from self._moving(self.ports)
        yield from self._phases_to(Phase.P5)

    def _settling(self, divergent: dict[UUID | None, Finding], *, is_stamping: bool) -> list[Item]:
        """A step for each native that P1 will not declare. Obstacles come last."""
        disputed = {
            each.dataset_id: each
            for kind in ("unsealed-write", "stranded-rows")
            for each in self._found(kind)
            if each.state == "open" or each.dataset_id in divergent
        }
        items: list[Item] = []
        for dataset_id, finding in (divergent | disputed).items():
            facts, table = finding.evidence["index"], finding.evidence["catalog"].get("location")
            if dataset_id in self._settled:
                continue
            if finding.kind != "unsealed-write" and (table is None or "row" in facts):
                why = _("{dataset} has to be put right by hand. {summary}")
                says = why.format(dataset=finding.subject, summary=finding.summary)
                items.append(Obstacle(says, finding))
            elif finding.kind == "stranded-rows":
                items.append(about_rows(finding))
            elif not (is_stamping and facts.get("sealed")):
                items += [remedy.proposal for remedy in gathered([finding]) if remedy.proposal]
        return sorted(items, key=lambda item: isinstance(item, Obstacle))

    def _phases_to(self, last: Phase) -> Iterator[Item]:
        while not self.phase.reached(last):
            self.phase = Phase(Phase.values[self.phase.rank + 1])
            is_attested = self.phase == Phase.P0 and current_mode()
            yield about_the_writer() if is_attested else SetPhase(phase=self.phase)

    def _moving(self, ports: list[Port]) -> Iterator[Item]:
        self.ports = [port for port in self.ports if port not in ports]
        for port in sorted(ports, key=lambda port: not self._is_off(port)):
            if port.name in self.judged:
                why = _("The canary of {port} is running. Wait for its verdict, or stop it.")
                yield Obstacle(why.format(port=port.name))
            else:
                yield PortAuthority(port=port.name, steps=steps_from(port.column_share))

    def _is_off(self, port: Port) -> bool:
        return mode_of(self.flags, None, port.name)[0] == ReadMode.OFF

    def _found(self, kind: str) -> list[Finding]:
        """Accepted ones too, which guards still count."""
        unclosed = Finding.objects.filter(kind=kind).exclude(state=Finding.State.CLOSED)
        return list(unclosed.select_related("workspace").worst_first()[:MAX_FINDINGS])

    def _taken(self, kind: Kind) -> bool:
        same = kind.kind, kind.model_dump(mode="json")
        return any((each.kind, each.params) == same for each in self._unseen)

    @cached_property
    def _settled(self) -> set[UUID]:
        """The natives that were declared since the census."""
        stamps = Stamp.objects.filter(decision__in=[each.id for each in self._unseen])
        return set(stamps.values_list("dataset", flat=True))

    @cached_property
    def _unseen(self) -> list[Decision]:
        """The decisions that the findings do not reflect yet."""
        if self.census is None:
            return []
        applied = Decision.objects.filter(applied_at__gte=self.census.started_at)
        return list(applied.only("kind", "params"))
