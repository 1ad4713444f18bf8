"""Starts a port's canary, and steps, holds or rolls it back on its verdicts."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Count, QuerySet
from django.utils import timezone

from governance.access import audit
from governance.census.check import CheckReport, Unknown, each_dataset
from governance.census.checks.natives import divergence_of, substrate_divergence
from governance.census.planes import Planes
from governance.census.runs import queue
from governance.decisions import progress, staleness, targets
from governance.decisions.plan import Change, Guard
from governance.door.routing import Authority, mode_of, percentile
from governance.models import Clock, Dataset, Decision, Finding, Port, Principal, ReadFlag, ReadMode
from governance.models.canaries import Canary, MovedMirror, Observation
from governance.models.census import Census
from governance.notices import events
from governance.rollout.verdict import Samples, judge
from storage.messages import _

Moves, State, Verdict = Canary.Moves, Canary.State, Canary.Verdict

FRESH_FOR = timedelta(hours=24)
NO_DISCREPANCY = _("The column agrees with every seal and table")
STARTED_BY = ("port-authority", "port-mode")


def running(port: str | None = None) -> QuerySet[Canary]:
    canaries = Canary.objects.filter(state=State.RUNNING)
    return canaries.filter(port=port) if port else canaries


def no_discrepancy(planes: Planes) -> Guard:
    return Guard.none_found("discrepancy", divergences(planes), name=NO_DISCREPANCY)


def divergences(planes: Planes) -> CheckReport:
    """The census's check of every native, with progress."""
    natives = progress.counted(planes.natives)
    seen = list(each_dataset(natives, lambda native: divergence_of(native, planes)))
    unknowns = [each for each in seen if isinstance(each, Unknown)]
    return CheckReport([each for each in seen if not isinstance(each, Unknown)], unknowns)


def fresh(port: str, since: datetime | None = None) -> QuerySet[Observation]:
    oldest = timezone.now() - FRESH_FOR
    return Observation.objects.filter(port=port, at__gte=max(since or oldest, oldest))


def count(observations: QuerySet[Observation], moves: Canary.Moves) -> Samples:
    return Samples.of(dict(observations.values_list("outcome").annotate(Count("id"))), moves)


def samples_of(canary: Canary) -> Samples:
    """Counts the reads of its members since its last step."""
    seen = fresh(canary.port, canary.stepped_at)
    if canary.moves == Moves.AUTHORITY:
        return count(seen.filter(authority=Authority.COLUMN), Moves.AUTHORITY)
    return count(seen.filter(dataset__in=_moved(canary.port).values("dataset")), Moves.MODE)


def members(canary: Canary, datasets: Iterable[Dataset]) -> list[Dataset]:
    if canary.moves == Moves.AUTHORITY:
        return [each for each in datasets if percentile(canary.port, each.id) < canary.share]
    moved = set(_moved(canary.port).values_list("dataset", flat=True))
    return [each for each in datasets if each.id in moved and not each.native]


def start(
    port: str, moves: Canary.Moves, steps: list[int], decision: Decision, actor: Principal
) -> Canary:
    """Starts a canary. It replaces any that is running, whose members stay members."""
    stop(running(port), _("Succeeded by: {decision}.").format(decision=decision), actor)
    canary = Canary.objects.create(port=port, moves=moves, decision=decision, steps=steps, share=0)
    _step(canary, steps[0], actor)
    return canary


def stop(canaries: QuerySet[Canary], because: str, actor: Principal) -> None:
    for canary in canaries.select_for_update():
        _end(canary, State.STOPPED, because, actor)


def stops(canaries: QuerySet[Canary]) -> list[Change]:
    """The lines of a preview for `stop`."""
    return [Change(action="stop", subject=str(canary)) for canary in canaries]


def stop_authority(port: str | None, decision: Decision, actor: Principal) -> None:
    stop(running(port).filter(moves=Moves.AUTHORITY), decision.reason, actor)


def step_canaries() -> None:
    """Steps, holds or rolls back each running canary, as its verdict says."""
    # Mode canaries first: only they roll back, and their verdicts read no table.
    for canary in running().order_by("-moves"):
        samples = samples_of(canary)
        canary.verdict, canary.because = _verdict(canary, samples)
        canary.samples[str(canary.share)] = asdict(samples)
        with suppress(targets.TargetBusy), targets.locked([targets.ROUTES]):
            if running().filter(id=canary.id, share=canary.share).select_for_update():
                _decide(canary, Principal.system())


def _decide(canary: Canary, carbon: Principal) -> None:
    canary.save(update_fields=["verdict", "because", "samples"])
    later = [step for step in canary.steps if step > canary.share]
    if canary.verdict == Verdict.INCONCLUSIVE:
        return
    if canary.verdict == Verdict.FAIL:
        _fail(canary, carbon)
    elif later:
        _step(canary, later[0], carbon)
    else:
        if canary.moves == Moves.MODE and canary.share == 100:
            set_port_mode(canary.port, ReadMode.ICEBERG)
        _end(canary, State.PASSED, canary.because, carbon)
    queue(Census.Trigger.DECISION, carbon)  # So that the findings catch up with the new routes.


def _fail(canary: Canary, carbon: Principal) -> None:
    if canary.moves == Moves.MODE:
        move_mirrors_back(canary.port)
        _end(canary, State.ROLLED_BACK, canary.because, carbon)
    else:  # Going back to flags could expose natives, so that is left to the owners.
        _end(canary, State.HELD, canary.because, carbon)
    events.canary_failed(canary)
    next_steps = Decision.objects.filter(kind__in=STARTED_BY, params__port=canary.port)
    why = _("The {canary} has failed since the proposal. Propose anew.")
    staleness.expire(next_steps, why.format(canary=canary))


def _verdict(canary: Canary, samples: Samples) -> tuple[Canary.Verdict, str]:
    planes = Planes()
    verdict, because = judge(samples, settings.CANARY_SAMPLES)
    if not samples.total and canary.share < 100 and not members(canary, planes.datasets):
        verdict = Verdict.PASS
        because = _("No dataset falls within {share}%.").format(share=canary.share)
    suspected = Finding.objects.filter(kind=substrate_divergence.kind).exclude(state="closed")
    if canary.moves == Moves.AUTHORITY and (verdict == Verdict.PASS or suspected.exists()):
        guard = no_discrepancy(planes)
        if not guard.passed:
            return Verdict.FAIL if guard.obstacles else Verdict.INCONCLUSIVE, guard.detail
    return verdict, because


def _step(canary: Canary, share: int, actor: Principal) -> None:
    if canary.moves == Moves.AUTHORITY:
        Port.objects.filter(name=canary.port).update(column_share=share)
    else:
        move_mirrors(canary.port, share)
    audit.record("stepped", canary, actor=actor, share=share, because=canary.because)
    verdict, because = judge(Samples(), settings.CANARY_SAMPLES)
    Canary.objects.filter(id=canary.id).update(
        share=share, stepped_at=Clock(), verdict=verdict, because=because
    )


def _end(canary: Canary, state: Canary.State, because: str, actor: Principal) -> None:
    canary.state, canary.because = state, because
    canary.save(update_fields=["state", "because"])
    audit.record(state, canary, actor=actor, share=canary.share, because=because)


def movable_mirrors(port: str, share: int, planes: Planes) -> list[Dataset]:
    """The mirrors within the share that follow the port's mode, having no flag of their own."""
    flagged = {dataset for dataset, flagged_port in planes.flags if flagged_port in (port, None)}
    return [m for m in planes.mirrors if m.id not in flagged and percentile(port, m.id) < share]


def move_mirrors(port: str, share: int) -> None:
    """Gives each mirror within the share a read flag for Iceberg. No native's route changes."""
    joining = movable_mirrors(port, share, Planes())
    MovedMirror.objects.bulk_create(
        (MovedMirror(port=port, dataset=each) for each in joining), ignore_conflicts=True
    )
    ReadFlag.objects.bulk_create(
        ReadFlag(port=port, dataset=each, mode=ReadMode.ICEBERG) for each in joining
    )


def moves_back(port: str, planes: Planes) -> list[Change]:
    """The lines of a preview for `move_mirrors_back`."""
    moved, mode = (
        set(_moved(port).values_list("dataset", flat=True)),
        mode_of(planes.flags, None, port)[0],
    )
    mirrors = (each for each in planes.datasets if each.id in moved and not each.native)
    return [Change.to(each, "set", before=ReadMode.ICEBERG.value, after=mode) for each in mirrors]


def move_mirrors_back(port: str) -> None:
    """Deletes the members' flags. One that was promoted keeps its own: PostgreSQL is now wrong."""
    moved = Dataset.objects.filter(id__in=_moved(port).values("dataset"))
    # Not the datasets, which a writer may hold for long. A promotion takes this as it commits.
    list(_moved(port).select_for_update().order_by("id").values("id"))
    mirrors = [each.id for each in moved.with_seal() if not each.native]
    ReadFlag.objects.filter(port=port, dataset__in=mirrors).delete()
    _moved(port).delete()


def set_port_mode(port: str, mode: ReadMode) -> None:
    """Replaces the members' flags with one for the whole port."""
    ReadFlag.objects.update_or_create(port=port, dataset=None, defaults={"mode": mode})
    ReadFlag.objects.filter(port=port, dataset__in=_moved(port).values("dataset")).delete()
    _moved(port).delete()


def _moved(port: str) -> QuerySet[MovedMirror]:
    return MovedMirror.objects.filter(port=port)
