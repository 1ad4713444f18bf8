"""The Celery application, and its signal handlers for logs, request ids and heartbeats."""

import logging
import os
from typing import Any

from celery import Celery, signals

from governance import tracing

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "carbon.settings")

app = Celery("carbon")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks(["governance"])
app.set_default()


@signals.celeryd_init.connect
def _log_warnings(**details: Any) -> None:
    """Sends warnings to the log. Celery gives some before it sets up logging, and not as JSON."""
    logging.captureWarnings(True)


@signals.after_setup_logger.connect
def _log_deaths(**details: Any) -> None:
    """Sends the pool's reports of dead children to Carbon's log. Its own handler writes no JSON."""
    pool = logging.getLogger("multiprocessing")
    pool.handlers, pool.propagate = [], True


@signals.before_task_publish.connect
def _pass_on_request_id(headers: dict[str, Any], **details: Any) -> None:
    headers["request_id"] = tracing.request_id()


@signals.task_prerun.connect
def _take_up_request_id(task: Any, **details: Any) -> None:
    tracing.begin((task.request.headers or {}).get("request_id"))


@signals.task_prerun.connect
def _no_longer_waits(task: Any, task_id: str, args: list[str], **details: Any) -> None:
    from governance import jobs  # Late: Celery imports this module before Django is set up.

    if not jobs.is_periodic(task):
        jobs.note_started(task.name, args, task_id)


@signals.after_task_publish.connect(sender="carbon.tick")
def _scheduler_lives(**details: Any) -> None:
    _beat("scheduler")


@signals.heartbeat_sent.connect
def _worker_lives(**details: Any) -> None:
    """Beats from the main process, so the heartbeat goes on while every child is busy."""
    _beat("worker")


def _beat(of: str) -> None:
    from carbon.heartbeats import beat  # Late: Celery imports this module before Django is set up.

    beat(of)
