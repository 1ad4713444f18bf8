"""Peak memory of the web server while it streams a dataset, small and large, from each substrate.

python -m benchmarks.stream [--small ROWS] [--large ROWS] [--formats NAME ...]
"""

import argparse
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from uuid import UUID

from benchmarks.harness import figure, installation, ratio
from carbon.local.ports import free_ports

LOOPBACK = "127.0.0.1"
COLUMNS = {"id": "long", "tail": "string", "miles": "double", "late": "boolean"}
FILL = """
    INSERT INTO dataset_rows (dataset_id, data)
    SELECT %s, jsonb_build_object('id', n, 'tail', md5(n::text), 'miles', n / 8.0, 'late', n > 9)
    FROM generate_series(1, %s) n
"""


def build(rows: int) -> dict[str, UUID]:
    """The same rows in each substrate."""
    from django.db import connection

    from governance.door.v1 import Shape, open_dataset
    from governance.gate.births import NewObject, create_object
    from governance.models import Principal

    app = Principal.objects.get(name="bench-app")
    shape = Shape.parse([{"name": name, "type": kind} for name, kind in COLUMNS.items()], ["id"])
    ids = {}
    for side in ("postgres", "iceberg"):
        new = NewObject(workspace="bench", name=f"{side}_{rows}", storage_backend=side, shape=shape)
        ids[side] = create_object(new, actor=app).id
    with connection.cursor() as cursor:
        cursor.execute(FILL, [ids["postgres"], rows])
        cursor.execute("ANALYZE dataset_rows")
    with open_dataset(ids["postgres"], actor=app).stream() as stream:
        assert open_dataset(ids["iceberg"], actor=app).append(stream.reader()).rows == rows
    return ids


@contextmanager
def web_server() -> Iterator[tuple[int, int]]:
    """A new one's port and process id."""
    [port] = free_ports(1)
    options = ["--interface=wsgi", "--no-ws", f"--host={LOOPBACK}", f"--port={port}"]
    options += ["--blocking-threads=1", "--log-level=error"]
    command = [sys.executable, "-m", "granian", "carbon.wsgi:application", *options]
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection((LOOPBACK, port)):
                    break
                time.sleep(0.05)
            yield port, server.pid
        finally:
            server.terminate()


def worker_peak_megabytes(server: int) -> float:
    """Linux keeps each process's peak. The worker is the server's largest child."""
    peaks = []
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            status = dict(line.split(":", 1) for line in path.read_text().splitlines())
            if int(status["PPid"]) == server:
                peaks.append(int(status["VmHWM"].split()[0]) / 1024)
    return max(peaks)


def download(dataset: UUID, name: str, token: str) -> float:
    with web_server() as (port, pid), closing(HTTPConnection(LOOPBACK, port)) as client:
        path = f"/api/v1/objects/{dataset}/stream?format={name}"
        client.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        response = client.getresponse()
        assert response.status == 200, response.read()
        while response.read(2**20):  # raises if the stream is broken off
            pass
        return worker_peak_megabytes(pid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=1_000_000)
    parser.add_argument("--large", type=int, default=10_000_000)
    parser.add_argument("--formats", nargs="+", default=["arrow", "csv"])
    options = parser.parse_args()
    with installation():
        from governance.access.tokens import issue_token
        from governance.models import Principal

        app, owner = (Principal.objects.get(name=name) for name in ("bench-app", "owner"))
        token = issue_token(app, "stream", actor=owner)
        datasets = {rows: build(rows) for rows in (options.small, options.large)}
        for side in ("postgres", "iceberg"):
            for name in options.formats:
                peaks = [download(ids[side], name, token) for ids in datasets.values()]
                for rows, peak in zip(datasets, peaks, strict=True):
                    figure(f"Peak memory, {rows:,} rows from {side} as {name}", peak, "MB")
                ratio("  large to small", peaks[-1] / peaks[0], at_most=1.5)


if __name__ == "__main__":
    main()
