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
from tests.faults.tcp_proxy import TcpProxy
from tests.support.estate import sql
from tests.support.planes import disconnect
from tests.support.servers import minio, postgres

STRIDE = int(os.environ.get("STRIDE", "13"))  # Odd, so that both questions and answers are lost.

DATABASE_ONLY = [operations.mirror_append, operations.postgres_read, operations.approval]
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
    *DATABASE_ONLY,
]
TASKS = [operations.syncing, operations.promotion]
IN_CI = [operations.birth, operations.native_append, operations.engine_commit]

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


def on_each_server(work):
    cases = [("database", each) for each in work]
    cases += [("store", each) for each in work if each not in DATABASE_ONLY]
    cases = [
        pytest.param(*case, marks=() if case[1] in IN_CI else pytest.mark.exhaustive)
        for case in cases
    ]
    return pytest.mark.parametrize(("proxy", "ready"), cases, indirect=["proxy"])


@pytest.fixture
def proxy(request, estate, settings, monkeypatch):
    settings.RATE_LIMIT = 0
    with TcpProxy((postgres if request.param == "database" else minio).port) as proxy:
        if request.param == "store":
            settings.S3_ENDPOINT = settings.S3_ENDPOINT.replace(f":{minio.port}", f":{proxy.port}")
        else:
            for each in connections.all():
                monkeypatch.setitem(each.settings_dict, "PORT", proxy.port)
            proxy.on_outage = stop_waiting_for_connections
        reconnect()
        yield proxy
        disconnect()


def stop_waiting_for_connections():
    for each in connections.all():
        each.pool.timeout = 0.02


def moments(proxy):
    """Until the work ends before its moment comes."""
    for moment in count(0, STRIDE):
        yield moment
        if not proxy.was_cut:
            assert moment, "The work does not use this server."
            return


@contextmanager
def cut(proxy, moment, lasting):
    with proxy.cut_after(moment, lasting=lasting):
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


@on_each_server(REQUESTS)
def test_a_request_is_done_once_or_is_told_to_try_again(estate, proxy, lasting, ready, subtests):
    for moment in moments(proxy):
        operation = ready(estate)
        with subtests.test(moment=moment):
            with cut(proxy, moment, lasting):
                answer = operation.attempt()
            if answer.status_code >= 300:
                assert cause(answer) in TRY_AGAIN
                answer = operation.attempt()
            assert answer.status_code < 300, answer.content
            operation.check(answer)
            nothing_is_left_half_done()


@on_each_server(TASKS)
def test_a_task_is_finished_by_its_next_delivery(estate, proxy, lasting, ready, subtests):
    for moment in moments(proxy):
        operation = ready(estate)
        with subtests.test(moment=moment):
            with cut(proxy, moment, lasting), suppress(Exception):
                operation.attempt()
            operation.attempt()
            operation.check()
            nothing_is_left_half_done()
