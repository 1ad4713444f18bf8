"""The load generator. It parses no body while it is timed, so it costs each server the same."""

import os
import random
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import orjson

from benchmarks.peers import Served, family
from carbon.local.ports import LOOPBACK

COLUMNS = [
    {"id": number, "name": f"column_{number}", "type": "long", "required": False}
    for number in range(1, 11)
]


class Connection:
    """HTTP/1.1 with keep-alive. `http.client` would cost as much as the fastest server."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((LOOPBACK, port), timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._answers = self._socket.makefile("rb", 1 << 16)

    def ask(self, request: bytes) -> bytes:
        """Any status but 200 ends the benchmark."""
        self._socket.sendall(request)
        status, length = self._answers.readline(), None
        while header := self._answers.readline().strip():
            if header[:15].lower() == b"content-length:":
                length = int(header[15:])
        body = self._chunks() if length is None else self._answers.read(length)
        if status[9:12] != b"200":
            raise RuntimeError(
                f"{request.splitlines()[0]!r} was answered {status!r} {body[:600]!r}"
            )
        return body

    def _chunks(self) -> bytes:
        chunks = []
        while size := int(self._answers.readline(), 16):
            chunks.append(self._answers.read(size))
            self._answers.readline()
        self._answers.readline()
        return b"".join(chunks)

    def close(self) -> None:
        self._answers.close()
        self._socket.close()


class Engine:
    """Writes the requests that Iceberg's Java client would send to one catalog."""

    def __init__(self, server: Served, token: str) -> None:
        self.server, self._token, self._root = server, token, f"{server.root}/v1"
        config = self.ask(self.request("/config"))
        if prefix := (config["defaults"] | config["overrides"]).get("prefix"):
            self._root += f"/{prefix}"
        # Java sends a key with each change if the catalog says that it keeps them.
        self.sends_keys = "idempotency-key-lifetime" in config
        self.ask(self.request("/namespaces", {"namespace": ["bench"], "properties": {}}))

    def request(self, path: str, body: Any = None, *headers: str) -> bytes:
        content = orjson.dumps(body) if body else b""
        lines = [
            f"{'POST' if body else 'GET'} {self._root}{path} HTTP/1.1",
            f"Host: {LOOPBACK}:{self.server.port}",
            f"Authorization: Bearer {self._token}",
            "Content-Type: application/json",
            f"Content-Length: {len(content)}",
            *headers,
        ]
        return "\r\n".join([*lines, "", ""]).encode() + content

    def ask(self, request: bytes) -> Any:
        with closing(Connection(self.server.port)) as connection:
            return orjson.loads(connection.ask(request))


class Table:
    """It has one writer, who therefore knows its state without reading the answers."""

    def __init__(self, engine: Engine, snapshots: int) -> None:
        self._engine, self._kept, name = engine, snapshots, f"t{uuid4().hex}"
        self._path = f"/namespaces/bench/tables/{name}"
        definition = {
            "name": name,
            "schema": {"type": "struct", "schema-id": 0, "fields": COLUMNS},
            "partition-spec": {"spec-id": 0, "fields": []},
            "write-order": {"order-id": 0, "fields": []},
            "properties": {},
            "stage-create": False,
        }
        self._born = engine.ask(engine.request("/namespaces/bench/tables", definition))["metadata"]
        self._head: int | None = None
        self._sequence = 0
        engine.ask(self.append(snapshots))

    def load(self, *headers: str) -> bytes:
        return self._engine.request(f"{self._path}?snapshots=all", None, *headers)

    def append(self, snapshots: int = 1, *, keyed: bool = True) -> bytes:
        requirements = [
            {"type": "assert-table-uuid", "uuid": self._born["table-uuid"]},
            {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": self._head},
        ]
        updates = [{"action": "add-snapshot", "snapshot": self._next()} for _ in range(snapshots)]
        main = {"ref-name": "main", "type": "branch", "snapshot-id": self._head}
        updates.append({"action": "set-snapshot-ref", **main})
        key = [f"Idempotency-Key: {uuid4()}"] if keyed and self._engine.sends_keys else []
        commit = {"requirements": requirements, "updates": updates}
        return self._engine.request(self._path, commit, *key)

    def trim(self) -> None:
        """Checks that the last commit landed, and expires what is over the table's size."""
        metadata = self._engine.ask(self.load())["metadata"]
        assert metadata["current-snapshot-id"] == self._head
        snapshots = sorted(metadata["snapshots"], key=lambda each: each["sequence-number"])
        if old := [each["snapshot-id"] for each in snapshots[: -self._kept]]:
            expiry = [{"action": "remove-snapshots", "snapshot-ids": old}]
            commit = {"requirements": [], "updates": expiry}
            self._engine.ask(self._engine.request(self._path, commit))

    def _next(self) -> dict[str, Any]:
        parent = {"parent-snapshot-id": self._head} if self._head else {}
        self._head, self._sequence = random.getrandbits(62) + 1, self._sequence + 1
        each_time = {"data-files": 1, "records": 1000, "files-size": 65536}
        summary = {
            "operation": "append",
            **{f"added-{name}": str(count) for name, count in each_time.items()},
            **{f"total-{name}": str(count * self._sequence) for name, count in each_time.items()},
            **dict.fromkeys(
                ["total-delete-files", "total-position-deletes", "total-equality-deletes"], "0"
            ),
            "changed-partition-count": "1",
            "engine-name": "spark",
            "iceberg-version": "Apache Iceberg 1.11.0",
        }
        manifests = f"{self._born['location']}/metadata/snap-{self._head}-1-{uuid4()}.avro"
        return parent | {
            "snapshot-id": self._head,
            "sequence-number": self._sequence,
            "timestamp-ms": int(time.time() * 1000),
            "summary": summary,
            "manifest-list": manifests,
            "schema-id": 0,
        }


@dataclass
class Trial:
    """One kind of request to one server. `scripts` gives each client's requests for a round."""

    server: Served
    scripts: Callable[[], Sequence[Sequence[bytes]]]
    latencies: list[float] = field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def run(self, seconds: float) -> None:
        """Whole rounds, for about this long. Writing the requests is not measured."""
        processes, until = family(self.server.pid), time.perf_counter() + seconds
        while time.perf_counter() < until:
            scripts = self.scripts()
            self.cpu_seconds -= _cpu_seconds(processes)
            with ThreadPoolExecutor(len(scripts)) as clients:
                started = time.perf_counter()
                for latencies in clients.map(self._play, scripts):
                    self.latencies += latencies
                self.seconds += time.perf_counter() - started
            self.cpu_seconds += _cpu_seconds(processes)

    def _play(self, script: Sequence[bytes]) -> list[float]:
        latencies = []
        with closing(Connection(self.server.port)) as connection:
            for request in script:
                started = time.perf_counter()
                connection.ask(request)
                latencies.append(time.perf_counter() - started)
        return latencies


def _cpu_seconds(processes: Sequence[Path]) -> float:
    stats = [(folder / "stat").read_text().rpartition(")")[2].split() for folder in processes]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")
