"""Peak memory of the web server as it takes and serves rows, at a usual size and at ten times that.

python -m benchmarks.memory [--megabytes USUAL] [NAME ...]

The server runs under a cap on its memory, so a request that needs more fails.
"""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection, IncompleteRead
from tempfile import TemporaryFile
from typing import IO, Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import figure, installation, ratio
from benchmarks.stream import LOOPBACK, worker_peak_megabytes
from carbon.local.ports import free_ports

MIB = 2**20
# On all that the process has allocated, touched or not. Threads' stacks take much of it.
CAP_BYTES = 2048 * MIB
CSV, JSON_LINES, JSON = "text/csv", "application/jsonl", "application/json"
PARQUET, ARROW = "application/vnd.apache.parquet", "application/vnd.apache.arrow.stream"

Body = bytes | IO[bytes] | Iterable[bytes] | None


@dataclass(frozen=True)
class Answer:
    status: int
    start: bytes  # at most its first 32 MiB

    @property
    def json(self) -> Any:
        return json.loads(self.start)


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    token: str
    workspace: str

    @property
    def peak_megabytes(self) -> float:
        return worker_peak_megabytes(self.pid)

    def send(self, path: str, body: Body = None, media_type: str = JSON, **more: str) -> Answer:
        """POSTs a body, or else GETs. An iterator is sent in chunks."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type} | more
        if hasattr(body, "seek"):
            headers["Content-Length"] = str(body.seek(0, os.SEEK_END))  # type: ignore[union-attr]
            body.seek(0)  # type: ignore[union-attr]
        with closing(HTTPConnection(LOOPBACK, self.port, blocksize=MIB)) as client:
            with suppress(ConnectionError):  # A refusal does not wait for the body's end.
                client.request("GET" if body is None else "POST", path, body, headers)
            response = client.getresponse()
            try:
                start = response.read(32 * MIB)
            except IncompleteRead as error:  # After such a refusal, the server breaks off.
                assert response.status >= 400
                return Answer(response.status, error.partial)
            while response.read(MIB):  # raises if a stream is broken off
                pass
            return Answer(response.status, start)

    def create(self, backend: str = "iceberg", **types: Any) -> str:
        """Makes a table, and returns its path."""
        columns = [{"name": n, "type": kind} for n, kind in (types or {"x": "string"}).items()]
        birth = {"workspace": self.workspace, "name": f"t{uuid4().hex}", "columns": columns}
        body = json.dumps(birth | {"storage_backend": backend}).encode()
        return f"/api/v1/objects/{succeeded(self.send('/api/v1/objects', body)).json['id']}"

    def upload(self, content: Iterable[bytes], path: str = "") -> Answer:
        part = '--part\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
        fields = {"workspace": self.workspace, "name": f"t{uuid4().hex}"}
        head = "".join(f"{part.format(name, '')}{value}\r\n" for name, value in fields.items())
        head += part.format("file", '; filename="file"')
        with in_file([head.encode()], content, [b"\r\n--part--\r\n"]) as body:
            return self.send(f"/api/v1/uploads{path}", body, "multipart/form-data; boundary=part")

    def sql(self, text: str) -> Answer:
        body = json.dumps({"workspace": self.workspace, "sql": text, "limit": 100_000}).encode()
        return self.send("/api/v1/sql", body)


@contextmanager
def capped_server(
    token: str, workspace: str, cap: int = CAP_BYTES, **settings: str
) -> Iterator[Server]:
    [port] = free_ports(1)
    options = ["--interface=wsgi", "--no-ws", f"--host={LOOPBACK}", f"--port={port}"]
    options += ["--blocking-threads=1", "--log-level=error"]
    command = [sys.executable, "-m", "granian", "carbon.wsgi:application", *options]
    # Arrow's allocator would reserve a whole GiB at once, and the cap counts that.
    environment = os.environ | {"MIMALLOC_ARENA_RESERVE": "32768"} | settings
    with subprocess.Popen(command, env=environment) as process:
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection((LOOPBACK, port)):
                    break
                time.sleep(0.05)
            yield Server(port, process.pid, token, workspace)
        finally:
            process.terminate()


def succeeded(answer: Answer) -> Answer:
    assert answer.status in (200, 201), (answer.status, answer.start[:500])
    return answer


def in_file(*parts: Iterable[bytes]) -> IO[bytes]:
    file = TemporaryFile()  # noqa: SIM115
    for part in parts:
        file.writelines(part)
    return file


def repeated(length: int, rows: int) -> pa.Table:
    texts = pa.DictionaryArray.from_arrays(pa.repeat(0, rows), ["x" * length])
    return pa.table({"x": texts})


def as_parquet(rows: pa.Table, **options: Any) -> bytes:
    options = {"compression": "zstd", "store_schema": False} | options
    pq.write_table(rows, sink := pa.BufferOutputStream(), **options)
    return bytes(sink.getvalue())


def as_arrow(rows: pa.Table) -> bytes:
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema, options=options) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


def lines(before: bytes, after: bytes, megabytes: int) -> Iterator[bytes]:
    for __ in range(megabytes):
        yield b"".join(before + b"a" + os.urandom(500).hex().encode() + after for __ in range(1000))


def _packed(backend: str, media_type: str, server: Server, megabytes: int) -> None:
    """A few kilobytes of repeated text are written, and read in every way."""
    table, rows = server.create(backend), repeated(100_000, megabytes * 10)
    body = as_parquet(rows) if media_type == PARQUET else as_arrow(rows)
    assert succeeded(server.send(f"{table}/rows", body, media_type)).json["rows"] == len(rows)
    streams = (f"stream?format={name}" for name in ("arrow", "csv", "jsonl", "parquet"))
    for read in ("rows?limit=1", "rows?limit=10000", "aggregate?measure=max(x)", *streams):
        succeeded(server.send(f"{table}/{read}"))
    name = server.send(table).json["name"]
    assert succeeded(server.sql(f"SELECT max(length(x)) FROM {name}")).json["rows"] == [[100_000]]


def _text(media_type: str, server: Server, megabytes: int) -> None:
    head, before, after = (b"x\n", b"", b"\n") if media_type == CSV else (b"", b'{"x":"', b'"}\n')
    with in_file([head], lines(before, after, megabytes)) as body:
        succeeded(server.send(f"{server.create()}/rows", body, media_type))


def _chunked_arrow(server: Server, megabytes: int) -> None:
    schema = pa.schema({"x": pa.string()})
    batches = (pa.record_batch([some.split()], schema) for some in lines(b"", b"\n", megabytes))
    with TemporaryFile() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        file.seek(0)
        chunks = iter(partial(file.read, MIB), b"")
        succeeded(server.send(f"{server.create()}/rows", chunks, ARROW))


def _parquet_upload(server: Server, megabytes: int) -> None:
    succeeded(server.upload([as_parquet(repeated(100_000, megabytes * 10))]))


def _json_upload(server: Server, megabytes: int) -> None:
    succeeded(server.upload(lines(b'{"x":"', b'"}\n', megabytes)))


# Each takes the megabytes of rows.
LOADS: dict[str, Callable[[Server, int], None]] = {
    "parquet-iceberg": partial(_packed, "iceberg", PARQUET),
    "arrow-postgres": partial(_packed, "postgres", ARROW),
    "csv": partial(_text, CSV),
    "json-lines": partial(_text, JSON_LINES),
    "chunked-arrow": _chunked_arrow,
    "parquet-upload": _parquet_upload,
    "json-upload": _json_upload,
}
FLAT = 1.3


def peaks(name: str, server: Server, usual: int) -> tuple[float, float]:
    """A new server's peak after the usual size, and then after ten times that."""
    LOADS[name](server, usual)
    first = server.peak_megabytes
    LOADS[name](server, 10 * usual)
    return first, server.peak_megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=80)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(LOADS))
    options = parser.parse_args()
    with installation():
        from governance.access.tokens import issue_token
        from governance.models import Principal

        app, owner = (Principal.objects.get(name=name) for name in ("bench-app", "owner"))
        token = issue_token(app, "memory", actor=owner)
        with capped_server(token, "bench") as server:
            LOADS["parquet-iceberg"](server, 1)
            figure("Peak memory with 1 MB of rows", server.peak_megabytes, "MB")
        for name in options.names or LOADS:
            with capped_server(token, "bench") as server:
                usual, large = peaks(name, server, options.megabytes)
            figure(f"Peak memory, {name}, {options.megabytes:,} MB of rows", usual, "MB")
            figure(f"Peak memory, {name}, {10 * options.megabytes:,} MB of rows", large, "MB")
            ratio("  large to usual", large / usual, at_most=FLAT)


if __name__ == "__main__":
    main()
