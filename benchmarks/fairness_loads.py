"""What the busy tenant does in `benchmarks.fairness`. Each load runs in a process of its own.

Every client tries again when it is refused or given up, after `Retry-After` if there is one.
"""

import itertools
import json
import os
import random
import select
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection, HTTPException
from multiprocessing.connection import Connection
from typing import Any

from carbon.local.ports import LOOPBACK

ENDLESS = "SELECT sum(hash(n)) AS total FROM range(1000000000000) AS numbers(n)"
WRITE_EVERY_SECONDS = 1
START_SECONDS = 3


@dataclass(frozen=True)
class Scene:
    port: int
    app: str
    owner: str
    large: str
    mirrors: list[str]


class Client:
    """One connection, which is kept between requests."""

    def __init__(self, port: int, token: str) -> None:
        self.connection = HTTPConnection(LOOPBACK, port, timeout=300)
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self.retry_after = 0

    def send(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        self.connection.request(method, path, body and json.dumps(body).encode(), self.headers)
        return self.status(), json.loads(self.response.read())

    def status(self) -> int:
        self.response = self.connection.getresponse()
        self.retry_after = int(self.response.getheader("Retry-After", 0))
        return self.response.status

    def ok(self, method: str, path: str, body: object = None) -> Any:
        status, answer = self.send(method, path, body)
        if status >= 300:
            raise RuntimeError(f"{method} {path}: {answer}")
        return answer

    def propose(self, kind: str, **params: object) -> str:
        """Returns the path that approves it."""
        proposal = {"kind": kind, "params": params, "reason": "The benchmark."}
        return f"/api/v1/decisions/{self.ok('POST', '/api/v1/decisions', proposal)['id']}/approve"


Step = Callable[[Client], int]


def paused_downloads(scene: Scene) -> list[Step]:
    def download(client: Client) -> int:
        with closing(client.connection) as connection:
            path = f"/api/v1/objects/{scene.large}/stream"
            connection.request("GET", path, headers=client.headers)
            if (status := client.status()) == 200:
                time.sleep(60)
        return status

    return [download] * 160


def stalled_uploads(scene: Scene) -> list[Step]:
    def upload(client: Client) -> int:
        with closing(client.connection) as connection:
            headers = client.headers | {"Content-Type": "text/csv", "Content-Length": str(10**8)}
            connection.request("POST", f"/api/v1/objects/{scene.large}/rows", b"id\n1\n", headers)
            select.select([connection.sock], [], [])
            return client.status()

    return [upload] * 160


def long_queries(scene: Scene) -> list[Step]:
    return [partial(_sql, ENDLESS)] * 160


def steady_writers(scene: Scene) -> list[Step]:
    numbers = itertools.count(int(time.time() * 1000))

    def write(mirror: str, client: Client) -> int:
        started, rows = time.monotonic(), {"rows": [{"id": next(numbers)}]}
        status, _ = client.send("POST", f"/api/v1/objects/{mirror}/rows", rows)
        time.sleep(max(0, started + WRITE_EVERY_SECONDS - time.monotonic()))
        return status

    return [partial(write, mirror) for mirror in scene.mirrors]


def long_creations(scene: Scene) -> list[Step]:
    """Each has written its first rows, so it holds whatever a creation locks."""
    select_rows = "SELECT n FROM range(1000000000000) AS numbers(n) WHERE n < 2e6 OR hash(n) = 1"

    def approve(_: Client) -> int:
        time.sleep(2 * START_SECONDS)  # Until the creations hold their locks.
        owner = Client(scene.port, scene.owner)
        with closing(owner.connection):
            return owner.send("POST", owner.propose("share-storage", workspace="bench"))[0]

    creations = [partial(_sql, f"CREATE TABLE copy_{n} AS {select_rows}") for n in range(10)]
    return [*creations, *[approve] * 10]


def _sql(sql: str, client: Client) -> int:
    return client.send("POST", "/api/v1/sql", {"workspace": "bench", "sql": sql})[0]


LOADS = {
    "downloads": ("160 paused downloads", paused_downloads),
    "uploads": ("160 stalled uploads", stalled_uploads),
    "queries": ("160 long queries", long_queries),
    "mirrors": ("30 mirrors, each written every second", steady_writers),
    "creations": ("10 long CREATE TABLE AS, 10 approvals about them", long_creations),
}


def run(name: str, scene: Scene, parent: Connection) -> None:
    """Goes on until the parent asks, and then tells it how the requests were answered."""
    os.nice(19)  # Real clients would use other machines' CPU.
    answers = Counter[object]()

    def repeat(step: Step) -> None:
        client = Client(scene.port, scene.app)
        time.sleep(random.uniform(0, START_SECONDS))
        while True:
            try:
                answers[step(client)] += 1
            except (OSError, HTTPException):
                answers["cut"] += 1
                client.connection.close()
            time.sleep(client.retry_after)

    for step in LOADS[name][1](scene):
        threading.Thread(target=repeat, args=[step], daemon=True).start()
    parent.send("started")
    parent.recv()
    parent.send(dict(answers))
