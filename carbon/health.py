"""Probes for load balancers and `carbon up`. They need no login, so they tell only states."""

import psycopg
from celery import current_app
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from kombu.exceptions import OperationalError as BrokerError

from storage.errors import StorageError
from storage.objects import open_store

TIMEOUT_SECONDS = 2


@require_safe
@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "alive"})


@require_safe
@never_cache
def readyz(request: HttpRequest) -> JsonResponse:
    database = database_state()
    needed = {
        "database": database,
        "migrations": migrations_state() if database == "ok" else "unknown",
        "broker": _broker(),
    }
    # Datasets in PostgreSQL can be served while the object store is away.
    ready = all(state == "ok" for state in needed.values())
    states = {"status": "ready" if ready else "not-ready", **needed, "object_store": _store()}
    return JsonResponse(states, status=200 if ready else 503)


def database_state() -> str:
    # Not from the pool, which would wait ten seconds for a server that is down.
    parameters = {**connection.get_connection_params(), "connect_timeout": TIMEOUT_SECONDS}
    try:
        psycopg.connect(**parameters).close()
    except psycopg.OperationalError:
        return "unavailable"
    return "ok"


def migrations_state() -> str:
    try:
        executor = MigrationExecutor(connection)
    except DatabaseError:
        return "unknown"
    return "pending" if executor.migration_plan(executor.loader.graph.leaf_nodes()) else "ok"


def _broker() -> str:
    try:
        with current_app.connection_for_write(connect_timeout=TIMEOUT_SECONDS) as broker:
            broker.ensure_connection(max_retries=0)
    except BrokerError:
        return "unavailable"
    return "ok"


def _store() -> str:
    try:
        store = open_store()
        store.exists(store.location("readyz"))
    except StorageError:
        return "unavailable"
    return "ok"
