"""One tenant's slow clients and long queries leave the real web server to the others."""

import gc
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pytest
from django.test import RequestFactory

from carbon import wsgi
from governance.models import Query
from tests.admin.factories import client_of
from tests.operations.slow_clients import answer, eventually, serving
from tests.support.estate import SHAPE

pytestmark = pytest.mark.slow

ENDLESS = "SELECT sum(hash(n)) FROM range(1000000000000) AS numbers(n)"
JSON = {"Content-Type": "application/json"}


def large_table(estate, name="large", **options):
    """More than the buffers between the server and a reader hold."""
    dataset, chance = estate.create(name, **options), random.Random(1)
    for part in range(8):
        rows = [{"id": part * 100 + n, "tail": chance.randbytes(20_000).hex()} for n in range(100)]
        estate.open(dataset).append(pa.Table.from_pylist(rows, SHAPE.arrow))
    return dataset


def others_are_served(web, estate):
    assert web.call(estate.owner, "GET", "/healthz")[0] == 200
    assert web.call(estate.west_app, "GET", "/iceberg/v1/config?warehouse=west")[0] == 200
    one = {"workspace": "west", "sql": "SELECT 1"}
    assert web.call(estate.west_app, "POST", "/api/v1/sql", one)[1]["rows"] == [[1]]
    cookie = client_of(estate.owner).cookies.output(["value"], "", ";").strip()
    assert answer(web.begin("GET", "/tenants/", {"Cookie": cookie})).status == 200


def is_closed_by_the_server(sock):
    with suppress(ConnectionResetError):
        while sock.recv(2**20):
            pass
    return True


def sandboxes_at(nice):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"duck.sandbox" in (folder / "cmdline").read_bytes():
                found += [folder] * (os.getpriority(os.PRIO_PROCESS, int(folder.name)) == nice)
    return found


def test_a_tenants_downloads_and_queries_stop_at_its_share_over_all_processes(estate, tmp_path):
    path = f"/api/v1/objects/{large_table(estate).id}/stream"
    theirs = estate.create(workspace="west", actor=estate.west_app)
    with serving(estate, tmp_path, STALL_SECONDS=600) as web:
        paused = [web.begin("GET", path, web.bearer(estate.app)) for _ in range(40)]
        answers = [answer(each) for each in paused]
        assert Counter(each.status for each in answers) == {200: 4, 429: 36}
        assert all(1 <= int(a.headers["Retry-After"]) <= 60 for a in answers if a.status == 429)
        download = f"/api/v1/objects/{theirs.id}/stream"
        assert answer(web.begin("GET", download, web.bearer(estate.west_app))).status == 200

        # A reader that goes on gets every row.
        resumed = next(each for each in answers if each.status == 200)
        assert pa.ipc.open_stream(resumed.read()).read_all().num_rows == 800

        queries = [web.query(estate.app, "east", ENDLESS) for _ in range(40)]
        eventually(lambda: Query.objects.filter(state="running").count() == 4)
        others_are_served(web, estate)
        assert answer(web.query(estate.app, "east", "SELECT 1")).status == 429
        eventually(lambda: len(sandboxes_at(nice=19)) >= 4)

        time.sleep(2)  # Until none of the 40 waits any longer.
        running = web.call(estate.owner, "GET", "/api/v1/queries?state=running")[1]["results"]
        for each in running:
            assert web.call(estate.owner, "POST", f"/api/v1/queries/{each['id']}/cancel")[0] == 202
        assert Counter(answer(each).status for each in queries) == {409: 4, 429: 36}

        # The places of a process that dies are free again.
        for pid in set(web.places()):
            os.kill(pid, signal.SIGKILL)

        def admitted():
            with suppress(OSError):
                answers.append(answer(web.begin("GET", path, web.bearer(estate.app))))
                return answers[-1].status == 200

        assert all(eventually(admitted) for _ in range(4))


def test_stalled_bodies_and_paused_readers_are_given_up_and_slow_ones_are_not(estate, tmp_path):
    large, small = large_table(estate), estate.create(storage_backend="postgres")
    rows = f"/api/v1/objects/{small.id}/rows"
    namespaces = f"/iceberg/v1/{estate.east.catalogs.get().id}/namespaces"
    with serving(estate, tmp_path, WORKERS=1, STALL_SECONDS=2) as web:
        app = web.bearer(estate.app) | JSON
        form = {
            "Content-Type": "application/x-www-form-urlencoded",
            "Cookie": "csrftoken=" + "a" * 32,
        }
        chunks = {"Content-Length": None, "Transfer-Encoding": "chunked"}
        stalled = {
            web.begin("POST", path, {"Content-Length": 100} | headers, sent): status
            for path, headers, sent, status in (
                (rows, app, b"{", 408),
                (rows, app | {"Content-Length": 10**6}, b" " * 10**5, 408),
                (rows, app | chunks, b"1\r\n{\r\n", 408),
                (namespaces, app, b"{", 408),
                ("/iceberg/v1/oauth/tokens", {}, b"grant", 408),
                ("/login/", form, b"user", 408),
                (rows, JSON, b"{", 401),
            )
        }
        wide = "SELECT md5(n::text).repeat(100) FROM range(10000) AS numbers(n)"
        paused = [
            web.begin("GET", f"/api/v1/objects/{large.id}/stream", app),
            web.query(estate.app, "east", wide),
        ]
        for sock, status in stalled.items():
            assert answer(sock).status == status
            assert is_closed_by_the_server(sock)
        answers = list(map(answer, paused))
        assert [each.status for each in answers] == [200, 200]
        eventually(lambda: not web.places())
        for each in answers:
            with pytest.raises(ConnectionResetError):
                each.read()
        assert estate.read(small) == []

        piece, last = b" " * 2**16, b'{"rows": [{"id": 1}]}'
        steady = web.begin("POST", rows, app | {"Content-Length": 6 * len(piece) + len(last)})
        for _ in range(6):
            steady.sendall(piece)
            time.sleep(0.5)
        steady.sendall(last)
        assert answer(steady).status == 201
    assert "Traceback" not in (tmp_path / "web.log").read_text()


def test_a_download_that_is_left_frees_its_rows_without_the_garbage_collector(estate):
    path = f"/api/v1/objects/{large_table(estate).id}/stream"
    request = RequestFactory(**estate.api().client.defaults).get(path)
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        pieces = wsgi.application(request.environ, lambda *head: None)
        assert all(len(next(pieces)) <= wsgi.PIECE for _ in range(5))
        assert pa.total_allocated_bytes() > before
        pieces.close()
        assert pa.total_allocated_bytes() <= before
    finally:
        gc.enable()


@pytest.mark.exhaustive
@pytest.mark.parametrize("connections", [0, 15])
def test_a_crowd_of_slow_clients_leaves_room_for_others(estate, tmp_path, connections):
    large = large_table(estate, storage_backend="postgres")
    rows, workers = f"/api/v1/objects/{large.id}/rows", 1 if connections else 2
    options = {"STALL_SECONDS": 600, "DATABASE_CONNECTIONS": connections, "WORKERS": workers}
    with serving(estate, tmp_path, **options) as web:
        app = web.bearer(estate.app) | JSON
        uploads = [
            web.begin("POST", rows, app | {"Content-Length": 10**7}, b"{") for _ in range(160)
        ]
        for _ in range(80):
            web.begin("POST", rows, app | {"Content-Length": 10}, b"{")
            web.begin("POST", rows, JSON | {"Content-Length": 10}, b"{")
            web.begin("GET", f"/api/v1/objects/{large.id}/stream", app)
            web.query(estate.app, "east", ENDLESS)

        others_are_served(web, estate)
        assert answer(uploads[-1]).status == 429
        assert web.call(estate.app, "GET", "/api/v1/queries")[0] == 200
        assert answer(web.begin("POST", "/iceberg/v1/oauth/tokens", {}, b"a=b")).status == 400
