"""Sends work to a Celery task by its name, so that no layer has to import `governance.tasks`."""

import logging
from enum import IntEnum, StrEnum
from typing import Any
from uuid import UUID

from celery import current_app, current_task
from django.core.cache import cache
from django.db import transaction
from kombu.exceptions import OperationalError

logger = logging.getLogger(__name__)

RESEND_AFTER_SECONDS = 30


class Queue(StrEnum):
    # Short tasks that must not wait for long ones. A worker keeps a process for them alone.
    CONTROL = "control"
    # Syncs, censuses, long decisions and all else, under the name of Celery's default queue.
    WORK = "celery"


class Priority(IntEnum):
    """The order of the control queue, lowest first, in the four steps that Redis is given.

    It keeps a task that waits for the catalog or the store from making quicker ones expire.
    """

    DATABASE_ONLY = 0
    CANARIES = 3
    LEASES = 6
    SWEEPS = 9


# By task, for those that are not for the work queue. `@periodic` adds its own.
ROUTES: dict[str, dict[str, Any]] = {
    "carbon.renew_lease": {"queue": Queue.CONTROL, "priority": Priority.LEASES},
}


def enqueue(task: str, *ids: UUID) -> None:
    """Sends the task once the transaction commits.

    The message only says that a row is waiting. If the broker loses it or is down, a periodic
    task finds the row and sends another.
    """

    def send() -> None:
        name, arguments = f"carbon.{task}", [str(each) for each in ids]
        try:
            if not _may_be_waiting(name, arguments):
                current_app.send_task(name, arguments)
        except OperationalError:
            logger.warning("The broker did not take %s; it will be sent again.", task)

    # The work has committed, so no failure to send may be told to the caller as a failure of it.
    transaction.on_commit(send, robust=True)


def route(name: str, *message: object, **options: object) -> dict[str, Any]:
    """Celery's router, as `CELERY_TASK_ROUTES` names it."""
    return {"queue": Queue.WORK, **ROUTES.get(name, {})}


def is_periodic(task: object) -> bool:
    return getattr(task, "name", None) in current_app.conf.beat_schedule


def _may_be_waiting(name: str, arguments: list[str]) -> bool:
    """Keeps periodic tasks from filling a queue with copies while its workers are busy."""
    sent = ":".join(["sent", name, *arguments])
    if not is_periodic(current_task) or cache.add(sent, True, RESEND_AFTER_SECONDS):
        return False
    with current_app.connection_for_write() as broker:
        channel: Any = broker.default_channel
        return bool(channel.queue_declare(route(name)["queue"]).message_count)
