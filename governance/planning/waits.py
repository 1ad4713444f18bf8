"""What a plan waits for around a step: a census, reads of a port, or a canary's verdict.

Each function asks for what is missing, and returns why the plan waits, or "" if it need not.
"""

from datetime import datetime

from django.conf import settings

from governance.census.planes import Planes
from governance.census.runs import queue
from governance.decisions.kind import Kind
from governance.models import Canary, Census, Decision, Phase, Principal, Replay
from governance.refusals import GuardFailed
from governance.rollout import canaries
from governance.rollout.judging import unjudged
from governance.rollout.kinds.base import find_port
from governance.rollout.kinds.port_canaries import PortAuthority
from governance.rollout.kinds.set_phase import SetPhase
from governance.rollout.phases import STAGES
from governance.rollout.replays import request_replay
from storage.messages import _

# For one step of a canary, or for its start. One is enough, unless reads fail.
MAX_REPLAYS = 3


def gathers_evidence(kind: Kind) -> bool:
    """Whether one of its guards asks for something that `for_evidence` gets."""
    return isinstance(kind, PortAuthority) or kind == SetPhase(phase=Phase.P1)


def for_evidence(kind: Kind, since: datetime, actor: Principal) -> str:
    """Where the evidence cannot be had, the wait ends, and the step's guard says what is wrong."""
    if isinstance(kind, PortAuthority):
        good = canaries.count(canaries.fresh(kind.port), kind.moves).good
        if good < settings.CANARY_SAMPLES and _replaying(kind.port, since, actor):
            why = _("Trying reads through {port}, since its canary needs {n} to start.")
            return why.format(port=kind.port, n=settings.CANARY_SAMPLES)
    elif gathers_evidence(kind) and not all(g.passed for g in STAGES[Phase.P1].guards(Planes())):
        return for_census(Census.Trigger.REQUEST, since, actor)
    return ""


def for_census(trigger: Census.Trigger, since: datetime, actor: Principal) -> str:
    started = Census.objects.filter(started_at__gte=since)
    if started.exclude(finished_at=None).exists():
        return ""
    if not started.exists():
        queue(trigger, actor)
    return _("Waiting for a census, to see how things stand.")


def for_canary(decision: Decision, actor: Principal) -> str:
    """Waits until the decision's canary has passed, if it started one. Refuses if it cannot."""
    canary = decision.canaries.first()
    if canary is None or canary.state == Canary.State.PASSED:
        return ""
    facts = {"port": canary.port, "share": canary.share, "because": canary.because}
    if canary.state != Canary.State.RUNNING:
        raise GuardFailed(_("The canary of {port} ended at {share}%. {because}").format(**facts))
    lacks_reads = canaries.samples_of(canary).good < settings.CANARY_SAMPLES
    if lacks_reads and not _replaying(canary.port, canary.stepped_at, actor):
        why = _("Replays of {port} did not give its canary enough good reads. {because}")
        raise GuardFailed(why.format(**facts))
    return _("The canary of {port} is at {share}%, and is being judged on reads.").format(**facts)


def _replaying(port: str, since: datetime, actor: Principal) -> bool:
    """Whether more reads are on their way. It starts a replay, unless enough have been tried."""
    replays = Replay.objects.filter(port=port)
    if replays.filter(state__in=Census.UNFINISHED).exists():
        return True
    if replays.filter(requested_at__gte=since).count() >= MAX_REPLAYS:
        return unjudged().filter(port=port, source="replay").exists()
    request_replay(find_port(port), actor=actor)
    return True
