"""Replays a port: reads through the door in the worker, so that a quiet port has samples too."""

import logging
from collections import deque
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from governance import jobs, locks
from governance.access import audit
from governance.access.privileges import require_operator
from governance.census.planes import Planes
from governance.door import observations
from governance.door.reads import probe
from governance.models import Census, Dataset, Installation, Phase, Port, Principal
from governance.models.canaries import Canary, Observation, Replay
from governance.refusals import Exposed, PhaseRequired, Refusal, SubstrateUnavailable
from governance.rollout import canaries
from governance.rollout.judging import judge_observations
from storage.errors import StorageError
from storage.messages import _

logger = logging.getLogger(__name__)

State = Census.State

ROWS_READ = 100
MAX_DATASETS = 1000


@transaction.atomic
def request_replay(port: Port, *, actor: Principal) -> Replay:
    require_operator(actor, _("replay a port"))
    if not Installation.current_phase().reached(Phase.P2):
        raise PhaseRequired(_("The door records what it sees only from phase P2. Enter P2 first."))
    locks.transaction_lock(locks.Lock.REPLAY_QUEUE, port.name)
    if waiting := Replay.objects.filter(port=port.name, state=State.QUEUED).first():
        return waiting
    replay = Replay.objects.create(port=port.name, requester=actor)
    audit.record("replayed", port, actor=actor)
    jobs.enqueue("run_replay", replay.id)
    return replay


def send_unfinished() -> None:
    unfinished = Replay.objects.filter(state__in=Census.UNFINISHED)
    for replay_id in unfinished.values_list("id", flat=True):
        if locks.is_free(locks.Lock.REPLAY, replay_id):
            jobs.enqueue("run_replay", replay_id)


def run_replay(replay_id: UUID) -> None:
    replays = Replay.objects.filter(id=replay_id, state__in=Census.UNFINISHED)
    with locks.session_lock(locks.Lock.REPLAY, replay_id) as ours:
        if not ours or not (replay := replays.first()):
            return
        token = observations.source.set(Observation.Source.REPLAY)
        try:
            errors = _gather_samples(replay.port, replays)
            judge_observations(wait=True)
            canaries.step_canaries()
            state = State.PARTIAL if errors else State.COMPLETE
        except Exception:
            logger.exception("Replay %s failed.", replay_id)
            state = State.FAILED
        finally:
            observations.source.reset(token)
        replays.update(state=state, finished_at=timezone.now())


def _gather_samples(port: str, replays: QuerySet[Replay]) -> int:
    """Reads each dataset, and again in turn until there could be a verdict. Counts the errors."""
    turns = deque(_datasets(port))
    planned = max(len(turns), settings.CANARY_SAMPLES) if turns else 0
    replays.update(state=State.RUNNING, planned=planned, reads=0, errors=0)
    reads = errors = 0
    while reads < planned:
        dataset = turns.popleft()
        try:
            probe(dataset, port, ROWS_READ)
        except Exposed:
            turns.append(dataset)  # A good sample: it is what the canary is there to fix.
        except SubstrateUnavailable:
            errors += 1
            turns.append(dataset)
        except (Refusal, StorageError):
            # The door records no such read, so the other datasets take this one's turns.
            errors += 1
            planned = planned + 1 if turns else reads + 1
        else:
            turns.append(dataset)
        reads += 1
        replays.update(planned=planned, reads=reads, errors=errors)
    return errors


def _datasets(port: str) -> list[Dataset]:
    """What to read, natives first. While a canary runs only its members count."""
    datasets = sorted(Planes().datasets, key=lambda each: not each.native)
    if canary := canaries.running(port).first():
        datasets = canaries.members(canary, datasets)
        if canary.moves == Canary.Moves.MODE:
            datasets = [each for each in datasets if each.caught_up]
    return datasets[:MAX_DATASETS]
