import time
from contextlib import ExitStack

import psycopg
import pytest
from django.db import OperationalError, connection, connections

from governance.api import problems
from governance.estate import rows
from governance.iceberg_rest import errors
from governance.refusals import is_outage
from tests.admin.factories import client_of
from tests.support.estate import SHAPE, sql
from tests.support.servers import postgres, stopped


@pytest.mark.slow
def test_a_pool_full_of_ended_sessions_fails_no_query(planes):
    connection.close()
    with ExitStack() as held:
        ended = []
        for _ in range(connection.pool.max_size):
            borrower = connection.copy()
            borrower.ensure_connection()
            held.callback(borrower.close)
            ended.append(borrower.connection.info.backend_pid)
    with psycopg.connect(postgres.url()) as admin:
        admin.execute("SELECT pg_terminate_backend(pid, 60000) FROM unnest(%s::int[]) pid", [ended])

    [(pid,)] = sql("SELECT pg_backend_pid()")

    assert pid not in ended


def test_a_session_that_ends_during_a_copy_is_an_error_of_djangos(estate):
    dataset = estate.create(storage_backend="postgres")
    with rows.reading(dataset.id, SHAPE) as reader, psycopg.connect(postgres.url()) as admin:
        admin.execute(
            "SELECT pg_terminate_backend(%s, 60000)", [connection.connection.info.backend_pid]
        )
        with pytest.raises(OperationalError):
            reader.read_all()


@pytest.mark.parametrize("lost", [OperationalError(), psycopg.errors.AdminShutdown()])
def test_a_lost_session_is_an_outage_whoever_reports_it(lost):
    assert is_outage(lost)
    assert problems.render(lost).status_code == 503
    assert errors.render(lost, writing=False).status_code == 503


@pytest.mark.slow
def test_a_long_outage_is_named_in_the_console_and_over_when_the_server_is_back(estate):
    console = client_of(estate.owner)
    console.raise_request_exception = False
    connections.close_all()
    with stopped(postgres):
        page = console.get("/")
        time.sleep(8)  # Past the pool's attempt at 15 s. If it went on, its next would be at 31.

    assert page.status_code == 503
    assert "The database is not answering" in page.text
    assert console.get("/").status_code == 200
