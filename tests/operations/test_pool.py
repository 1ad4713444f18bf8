from contextlib import ExitStack

import psycopg
from django.db import connection

from tests.support.estate import sql
from tests.support.servers import postgres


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
