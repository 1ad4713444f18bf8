"""Writes the worker's and the scheduler's heartbeats, which the overview and the metrics read."""

import logging
import time

import psycopg
from django.conf import settings
from django.db import connection

from governance.models import Heartbeat

logger = logging.getLogger(__name__)

_QUICKLY = "SET LOCAL statement_timeout = '2s'; SET LOCAL synchronous_commit = off"
_BEAT = f"""
    INSERT INTO {settings.CARBON_SCHEMA}.{Heartbeat._meta.db_table} ("of") VALUES (%s)
    ON CONFLICT ("of") DO UPDATE SET at = excluded.at
"""

_next_due: dict[str, float] = {}


def beat(of: str) -> None:
    """Writes at most once in `Heartbeat.EVERY`. It logs a failure, and never raises."""
    now = time.monotonic()
    if now < _next_due.get(of, 0):
        return
    _next_due[of] = now + Heartbeat.EVERY.total_seconds()
    # Not from the pool, whose threads and sockets a worker's main process would fork.
    parameters = {**connection.get_connection_params(), "connect_timeout": 2}
    try:
        with psycopg.connect(**parameters) as database:
            database.execute(_QUICKLY)
            database.execute(_BEAT, [Heartbeat.Of(of).value])
    except psycopg.Error as error:
        logger.warning("The %s's heartbeat was not written: %s", of, type(error).__name__)
