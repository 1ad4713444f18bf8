"""Hands work to the worker by task name, so that no layer has to import the tasks."""

import logging
from uuid import UUID

from celery import current_app
from django.db import transaction
from kombu.exceptions import OperationalError

logger = logging.getLogger(__name__)


def enqueue(task: str, *ids: UUID) -> None:
    """Sends the task once the transaction commits.

    The message is only a nudge: the work is a row in the database, and the next tick finds it
    if the broker loses the message or is down.
    """

    def send() -> None:
        try:
            current_app.send_task(f"carbon.{task}", [str(each) for each in ids], retry=False)
        except OperationalError:
            logger.warning("The broker did not take %s; the next tick will send it again.", task)

    # The work has committed, so no failure to send may be told to the caller as a failure of it.
    transaction.on_commit(send, robust=True)
