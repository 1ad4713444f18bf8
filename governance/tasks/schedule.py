"""`@periodic`, with which a task declares how often Celery beat sends it."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps

from celery import current_app, shared_task, signature

from governance.jobs import ROUTES, Priority, Queue
from governance.refusals import Observing


def periodic(
    *, seconds: int, queue: Queue = Queue.CONTROL, priority: Priority = Priority.DATABASE_ONLY
) -> Callable[[Callable[[], None]], Callable[[], None]]:
    """Makes the function a task that is sent every so many `seconds`.

    A message expires when the next is due, so none pile up. Beat keeps no state, and counts from
    its own start: work that is due every hour or day checks the database for when it last ran.
    """

    def declare(function: Callable[[], None]) -> Callable[[], None]:
        @wraps(function)
        def run() -> None:
            with suppress(Observing):  # An observer has nothing to sweep.
                function()

        name = f"carbon.{function.__name__}"
        ROUTES[name] = {"queue": queue, "priority": priority}
        current_app.add_periodic_task(seconds, signature(name), name=name)
        return shared_task(name=name, expires=seconds)(run)

    return declare
