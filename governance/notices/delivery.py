"""Delivers each notice at least once to each destination, with longer and longer waits."""

import logging
import random
import time
from datetime import timedelta

from django.db.models import QuerySet

from governance import jobs, locks
from governance.models import Clock, Delivery
from governance.notices.destinations import Undelivered, open_destination
from storage.messages import _

logger = logging.getLogger(__name__)

State = Delivery.State

# After each attempt but the last; about two days in all.
WAITS = [timedelta(seconds=n) for n in (5, 30, 300, 1800, 7200, 18_000, 36_000, 86_400)]
MAX_ATTEMPTS = len(WAITS) + 1
TURN_SECONDS = 20


def due() -> QuerySet[Delivery]:
    return Delivery.objects.filter(state=State.PENDING, not_before__lte=Clock())


def send_due() -> None:
    if due().exists() and locks.is_free(locks.Lock.NOTICES):
        jobs.enqueue("deliver_notices")


def deliver_due() -> None:
    """Sends what is due, on one worker only, so that a receiver that hangs cannot hold them all."""
    with locks.session_lock(locks.Lock.NOTICES) as ours:
        ends, failing = time.monotonic() + TURN_SECONDS, set[str]()
        while ours and time.monotonic() < ends:
            waiting = due().exclude(destination__in=failing).select_related("notice")
            # First attempts first: a dead destination's backlog delays no fresh notice.
            if not (delivery := waiting.order_by("attempts", "not_before").first()):
                return
            if not _attempt(delivery):
                failing.add(delivery.destination)


def _attempt(delivery: Delivery) -> bool:
    row, attempt = Delivery.objects.filter(id=delivery.id), delivery.attempts + 1
    wait = WAITS[min(attempt, len(WAITS)) - 1] * random.uniform(1, 1.2)
    # Booked beforehand, so that a worker that dies here leaves the next attempt scheduled.
    row.update(attempts=attempt, attempted_at=Clock(), not_before=Clock() + wait)
    try:
        open_destination(delivery.destination).send(delivery.notice)
    except Undelivered as undelivered:
        error = str(undelivered)
    except Exception as unexpected:  # No message and no traceback: either may quote the URL.
        error = _("Sending failed with {name}.").format(name=type(unexpected).__name__)
    else:
        row.update(state=State.SENT, error="")
        return True
    logger.warning(
        "Notice %s did not reach %s. %s", delivery.notice_id, delivery.destination, error
    )
    row.update(error=error)
    row.filter(attempts__gte=MAX_ATTEMPTS).update(state=State.FAILED)
    return False
