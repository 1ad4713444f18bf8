"""Loses the database or the store at each message of a request or task in turn.

The fault run meets such a moment by chance. This meets one in every STRIDE.
"""

import os
import time
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from django.db import connections

from governance.datasets.commits import sweep_commits
from governance.gate.new_tables import sweep_new_tables
from tests.faults import operations
from tests.faults.tcp_proxy import Cable
from tests.support.estate import sql
from tests.support.planes import disconnect
from tests.support.servers import minio, postgres

STRIDE = int(os.environ.get("STRIDE", "13"))  # Odd, so that both questions and answers are lost.

INDEX_ONLY = [operations.mirror_append, operations.postgres_read, operations.approval]
REQUESTS = [
    operations.birth,
    operations.upload,
    operations.native_append,
    operations.native_read,
    operations.query,
    operations.credential,
    operations.proposing,
    operations.reclaiming,
    operations.engine_birth,
    operations.engine_commit,
    operations.engine_load,
    *INDEX_ONLY,
]
TASKS = [operations.syncing, operations.promotion]

TRY_AGAIN = {
    (503, "index-unavailable"),
    (503, "substrate-unavailable"),
    (500, "outcome-unknown"),
    (503, "ServiceUnavailableException"),
    (500, "CommitStateUnknownException"),
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("lasting", [False, True], ids=["blink", "outage"]),
]


def on_each_cable(work):
    cases = [("database", each) for each in work]
    cases += [("store", each) for each in work if each not in INDEX_ONLY]
    return pytest.mark.parametrize(("cable", "ready"), cases, indirect=["cable"])


@pytest.fixture
def cable(request, estate, settings, monkeypatch):
    settings.RATE_LIMIT = 0
    with Cable((postgres if request.param == "database" else minio).port) as cable:
        if request.param == "store":
            settings.S3_ENDPOINT = settings.S3_ENDPOINT.replace(f":{minio.port}", f":{cable.port}")
        else:
            for each in connections.all():
                monkeypatch.setitem(each.settings_dict, "PORT", cable.port)
            cable.on_outage = stop_waiting_for_connections
        reconnect()
        yield cable
        disconnect()


def stop_waiting_for_connections():
    for each in connections.all():
        each.pool.timeout = 0.02


def moments(cable):
    """Until the work ends before its moment comes."""
    for moment in count(0, STRIDE):
        yield moment
        if not cable.was_cut:
            assert moment, "The work does not use this server."
            return


@contextmanager
def cut(cable, moment, lasting):
    with cable.cut_after(moment, lasting=lasting):
        yield
    reconnect()
    # A lost session keeps its locks until its backend notices.
    deadline = time.monotonic() + 60
    while sql("SELECT 1 FROM pg_locks WHERE locktype IN ('advisory', 'transactionid')"):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def reconnect():
    """A new pool has no memory of an outage, and a warm one spends no message on logging in."""
    disconnect()
    for each in connections.all():
        each.ensure_connection()


def cause(answer):
    body = answer.json()
    return answer.status_code, body["error"]["type"] if "error" in body else body["code"]


def nothing_is_left_half_done():
    sweep_commits()
    sweep_new_tables()
    tables = sql("SELECT count(*) FROM catalog_table")
    assert tables == sql("SELECT count(*) FROM governance_binding")


@on_each_cable(REQUESTS)
def test_a_request_is_done_once_or_is_told_to_try_again(estate, cable, lasting, ready, subtests):
    for moment in moments(cable):
        errand = ready(estate)
        with subtests.test(moment=moment):
            with cut(cable, moment, lasting):
                answer = errand.attempt()
            if answer.status_code >= 300:
                assert cause(answer) in TRY_AGAIN
                answer = errand.attempt()
            assert answer.status_code < 300, answer.content
            errand.check(answer)
            nothing_is_left_half_done()


@on_each_cable(TASKS)
def test_a_task_is_finished_by_its_next_delivery(estate, cable, lasting, ready, subtests):
    for moment in moments(cable):
        errand = ready(estate)
        with subtests.test(moment=moment):
            with cut(cable, moment, lasting), suppress(Exception):
                errand.attempt()
            errand.attempt()
            errand.check()
            nothing_is_left_half_done()
