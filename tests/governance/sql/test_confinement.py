"""Everything here aims at files and sockets that the test itself made."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from django.db import connections
from django.utils import timezone

from governance.models import Query
from governance.refusals import QueryFailed
from governance.sql.duck import fork_server
from governance.sql.duck.engine import DuckDB
from governance.sql.engines import Task
from governance.sql.history import sweep_queries
from tests.support.estate import refusal

ENDLESS = "SELECT sum(a.range * b.range) FROM range(100000000) a, range(100000000) b"
DIGITS = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))"
ENDLESS_ON_POSTGRES = "SELECT count(*) FROM " + ", ".join(f"{DIGITS} t{n}(n)" for n in range(12))


def unparsed(sql):
    """Straight to the engine, as if the gateway's parser had missed everything."""
    with DuckDB().run(Task(sql, [], 60, 2**30, lambda: None)) as reader:
        return reader.read_all()


@pytest.mark.slow
def test_sql_reaches_no_file_setting_network_or_second_statement(tables, ask, tmp_path):
    (private := tmp_path / "private.csv").write_text("word\nswordfish\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        for statement in (
            f"FROM '{private}'",
            f"FROM read_text('{private}')",
            f"FROM glob('{tmp_path}/*')",
            f"FROM query('FROM read_csv(''{private}'')')",
            f"FROM range(1), LATERAL read_csv('{private}')",
            f"SUMMARIZE '{private}'",
            f"COPY (SELECT 1) TO '{tmp_path}/out.csv'",
            f"COPY (PIVOT (SELECT 1 a, 2 b) ON a USING sum(b)) TO '{tmp_path}/out.csv'",
            f"ATTACH '{tmp_path}/out.db'",
            f"FROM read_csv('{url}/rows.csv')",
            f"INSTALL httpfs FROM '{url}'",
            "FROM read_parquet('lent://0')",
            "FROM query_table('flights')",
            "SET enable_external_access = true",
            "PRAGMA memory_limit = '100GB'",
            "SELECT 1; SELECT 2",
            "DELETE FROM flights",
        ):
            response = ask(statement)
            assert response.status_code in (400, 404), statement
            assert "swordfish" not in response.text
            with pytest.raises(QueryFailed) as refused:
                unparsed(statement)
            assert "swordfish" not in refused.value.detail
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert list(tmp_path.iterdir()) == [private]
    for statement in ("SELECT current_setting('threads')", "FROM duckdb_settings()", "", "'"):
        assert refusal(ask(statement)) == (400, "invalid")


@pytest.mark.slow
def test_a_sandbox_has_no_secret_keeps_nothing_and_is_replaced_if_it_dies(tables, rows):
    rows("FROM flights")
    assert not unparsed("FROM duckdb_views() WHERE NOT internal")

    _, parent = fork_server._parent(os.getpid())
    if (environment := Path(f"/proc/{parent.pid}/environ")).exists():
        names = {each.partition("=")[0] for each in environment.read_text().split("\0") if each}
        assert names == {"PYTHONPATH", "HOME", "TZ", "ARROW_DEFAULT_MEMORY_POOL"}
    os.killpg(parent.pid, signal.SIGKILL)
    parent.wait()
    assert rows("SELECT count(*) FROM flights") == [[3]]


@pytest.mark.slow
def test_a_runaway_is_stopped_and_the_server_goes_on(ask, rows, settings):
    settings.SQL_MEMORY_MB = 256
    for greedy in (
        "SELECT list(range) FROM range(1000000000)",
        "SELECT len(repeat('x', 2e9::BIGINT))",
    ):
        assert "256 MiB of memory" in ask(greedy).json()["detail"]
    endless_rows = ask("FROM range(1000000000000)", limit=5).json()
    assert (len(endless_rows["rows"]), endless_rows["truncated"]) == (5, True)
    assert refusal(ask("SELECT 1", limit=settings.SQL_ROWS + 1)) == (400, "invalid")

    settings.SQL_SECONDS = 1
    assert refusal(ask(ENDLESS)) == (422, "query-limit")
    assert refusal(ask(ENDLESS_ON_POSTGRES, engine="postgres")) == (422, "query-limit")
    settings.SQL_SECONDS = 60
    assert rows("SELECT 1") == [[1]]


@pytest.mark.parametrize(
    ("engine", "sql"), [("duckdb", ENDLESS), ("postgres", ENDLESS_ON_POSTGRES)]
)
def test_another_request_cancels_a_query(estate, ask, engine, sql):
    api, query = estate.api(None), f"/queries/{(chosen := uuid4())}"

    def run():
        try:
            return ask(sql, engine=engine, id=str(chosen), key="in a transaction")
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        while not (Query.objects.exists() or running.done()):
            time.sleep(0.02)
        assert refusal(estate.api(estate.west_app).post(f"{query}/cancel")) == (404, "not-found")
        assert estate.api().post(f"{query}/cancel").status_code == 202
        assert refusal(running.result()) == (409, "query-cancelled")
    assert api.get(query).json()["state"] == "cancelled"
    assert refusal(ask("SELECT 1", id=str(chosen))) == (409, "conflict")


def test_history_keeps_no_row_and_shows_sql_only_to_its_author(estate, tables, ask):
    ask("FROM flights")
    assert "N1" in ask("SELECT tail::INT FROM flights").json()["detail"]

    failed, done = estate.api().get("/queries").json()["results"]
    assert (done["sql"], done["row_count"], done["engine"]) == ("FROM flights", 3, "duckdb")
    assert (failed["state"], failed["error"]) == ("failed", "query-failed")
    assert "N1" not in str(list(Query.objects.values()))
    assert estate.api(estate.operator).get(f"/queries/{done['id']}").json()["sql"] is None
    assert estate.api(estate.west_app).get("/queries").json()["count"] == 0

    Query.objects.filter(id=done["id"]).update(state="running")
    sweep_queries(timezone.now() + timedelta(hours=1))
    assert Query.objects.get(id=done["id"]).error == "lost"
    sweep_queries(timezone.now() + timedelta(days=31))
    assert not Query.objects.exists()
