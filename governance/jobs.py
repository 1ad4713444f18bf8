"""Sends work to a Celery task by its name, so that no layer has to import `governance.tasks`.

Work that may go on for long takes turns: it does a part, and goes to the back of the queue.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum, StrEnum
from functools import lru_cache, partial
from typing import Any
from uuid import UUID, uuid4

from celery import current_app, current_task
from django.conf import settings
from django.core.cache import cache
from django.db import transaction
from kombu.exceptions import OperationalError
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from governance import locks

logger = logging.getLogger(__name__)

RESEND_AFTER_SECONDS = 30
TURN_SECONDS = 5
TIMEOUT_SECONDS = 0.5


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
    _on_commit(_send, task, ids)


def enqueue_once(task: str, *ids: UUID, countdown: float | None = None) -> None:
    """Like `enqueue`, but sends nothing while the same message waits in the queue."""
    _on_commit(partial(_send_once, countdown=countdown), task, ids)


def note_started(name: str, arguments: list[str], task_id: str) -> None:
    """Lets `enqueue_once` send this message again, now that it no longer waits."""
    with suppress(RedisError, ValueError):
        if broker().get(mark := _mark(name, arguments)) == task_id.encode():
            broker().delete(mark)


class Turn:
    """A task's time in a process of the work queue."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + TURN_SECONDS

    @property
    def is_over(self) -> bool:
        """Whether it has had its time, and other work waits."""
        if time.monotonic() >= self._ends:
            with suppress(OperationalError, RedisError):
                return _has_messages(Queue.WORK)
        return False


@contextmanager
def turn(*whose: object) -> Iterator[Turn | None]:
    """Takes one of the `WORK_AT_ONCE` turns that this key has. Yields None if all are taken."""
    for number in range(settings.WORK_AT_ONCE):
        with locks.session_lock(locks.Lock.TURN, *whose, number) as ours:
            if ours:
                yield Turn()
                return
    yield None


def is_first_in(seconds: float, *key: object) -> bool:
    """Is true for this key once in that time, over all processes. With no broker it always is."""
    with suppress(RedisError, ValueError):
        mark = ":".join(["carbon:paced", *map(str, key)])
        return bool(broker().set(mark, "", px=round(seconds * 1000), nx=True))
    return True


def route(name: str, *message: object, **options: object) -> dict[str, Any]:
    """Celery's router, as `CELERY_TASK_ROUTES` names it."""
    return {"queue": Queue.WORK, **ROUTES.get(name, {})}


def is_periodic(task: object) -> bool:
    return getattr(task, "name", None) in current_app.conf.beat_schedule


def broker() -> Redis:
    """The broker, for counts and marks that may be lost. It fails quickly."""
    return _connect(settings.CELERY_BROKER_URL)


def broker_answers() -> bool:
    with suppress(RedisError):
        return bool(broker().ping())
    return False


@lru_cache
def _connect(url: str) -> Redis:
    return Redis.from_url(
        url,
        socket_connect_timeout=TIMEOUT_SECONDS,
        socket_timeout=TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 0),
    )


def _on_commit(send: Callable[[str, list[str]], None], task: str, ids: tuple[UUID, ...]) -> None:
    def attempt() -> None:
        try:
            send(f"carbon.{task}", [str(each) for each in ids])
        except OperationalError:
            logger.warning("The broker did not take %s; it will be sent again.", task)

    # The work has committed, so no failure to send may be told to the caller as a failure of it.
    transaction.on_commit(attempt, robust=True)


def _send(name: str, arguments: list[str]) -> None:
    if not _may_be_waiting(name, arguments):
        current_app.send_task(name, arguments)


def _send_once(name: str, arguments: list[str], countdown: float | None) -> None:
    task_id = str(uuid4())
    with suppress(RedisError, ValueError):
        if not broker().set(_mark(name, arguments), task_id, ex=RESEND_AFTER_SECONDS, nx=True):
            return
    current_app.send_task(name, arguments, task_id=task_id, countdown=countdown)


def _mark(name: str, arguments: list[str]) -> str:
    return ":".join(["carbon:waiting", name, *map(str, arguments)])


def _may_be_waiting(name: str, arguments: list[str]) -> bool:
    """Keeps periodic tasks from filling a queue with copies while its workers are busy."""
    sent = _mark(name, arguments)
    if not is_periodic(current_task) or cache.add(sent, True, RESEND_AFTER_SECONDS):
        return False
    return _has_messages(route(name)["queue"])


def _has_messages(queue: Queue) -> bool:
    with current_app.connection_for_write() as connection:
        channel: Any = connection.default_channel
        return bool(channel.queue_declare(queue).message_count)
