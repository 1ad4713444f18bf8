"""Clients that work through the faults, and write down what Carbon acknowledged."""

import itertools
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from uuid import uuid4

import pyarrow as pa
import requests
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import CommitFailedException

PATIENCE_SECONDS = 240
COLUMNS = [{"name": "id", "type": "long", "required": True}]
ROW = pa.schema([pa.field("id", pa.int64(), nullable=False)])


@dataclass
class Ledger:
    births: dict[str, str] = field(default_factory=dict)
    rows: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    # An engine's commit whose answer was lost may have landed, once.
    doubtful: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    credentials: Counter = field(default_factory=Counter)
    approved: list[str] = field(default_factory=list)
    retries: Counter = field(default_factory=Counter)


class Client:
    """Does what the API's docs ask: repeats a request, under one key, until it is answered."""

    def __init__(self, url, token, retries):
        self.url, self.token, self.retries = url, token, retries

    def call(self, method, path, body=None, *, refusals=()):
        headers = {"Authorization": f"Bearer {self.token}", "Idempotency-Key": str(uuid4())}
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                url = path if path.startswith("http") else f"{self.url}/api/v1{path}"
                answer = requests.request(method, url, json=body, headers=headers, timeout=120)
                if answer.status_code < 500 and answer.status_code != 429:
                    assert answer.ok or answer.json()["code"] in refusals, (path, answer.text)
                    return answer.json()
                cause = answer.json()["code"] if answer.text.startswith("{") else answer.text
            except requests.RequestException:
                cause = "no answer"
            self.retries[cause] += 1
            assert time.monotonic() < deadline, f"{method} {path}: {cause}"
            time.sleep(0.3)

    def every(self, path, key="results"):
        while path:
            page = self.call("GET", path)
            yield from page[key]
            path = page["next"]


class Load:
    """One thread for each kind of work."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.ledger = Ledger()
        self.app = Client(cluster.url, cluster.tokens["acme-app"], self.ledger.retries)
        self.owner = Client(cluster.url, cluster.tokens["owner"], self.ledger.retries)
        self.errors = []
        self._numbers = itertools.count()
        self._stopping = threading.Event()

    def __enter__(self):
        self.native = self.bear("iceberg")
        self.mirror = self.bear("postgres")
        self.decide("set-write-flag", mode="mirror", object=self.mirror)
        # The newest of these is written to while it is promoted.
        self.promoting = self.bear("postgres")
        chores = [
            lambda: self.append(self.bear("iceberg")),
            lambda: self.append(self.native),
            lambda: self.append(self.mirror),
            lambda: self.append(self.promoting),
            self.commit_as_an_engine,
            self.take_a_credential,
            self.promote,
        ]
        self._threads = [threading.Thread(target=self._repeat, args=[each]) for each in chores]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, chore):
        try:
            while not self._stopping.wait(0.4):
                chore()
        except Exception as error:
            self.errors.append(error)

    def bear(self, substrate):
        name = f"table_{next(self._numbers)}"
        birth = {"workspace": "acme", "name": name, "columns": COLUMNS, "identity": ["id"]}
        born = self.app.call("POST", "/objects", birth | {"storage_backend": substrate})
        self.ledger.births[born["id"]] = name
        return born["id"]

    def append(self, table):
        number = next(self._numbers)
        self.app.call("POST", f"/objects/{table}/rows", {"rows": [{"id": number}]})
        self.ledger.rows[table].add(number)

    def open_table(self, table):
        uri = f"{self.cluster.url}/iceberg"
        catalog = RestCatalog("carbon", uri=uri, token=self.app.token, warehouse="acme")
        return catalog.load_table(("default", self.ledger.births[table]))

    def commit_as_an_engine(self):
        number = next(self._numbers)
        try:
            self.open_table(self.native).append(pa.table({"id": [number]}, ROW))
        except CommitFailedException:
            self.ledger.retries["conflict"] += 1  # A conflict promises that nothing landed.
        except Exception:
            self.ledger.doubtful[self.native].add(number)
        else:
            self.ledger.rows[self.native].add(number)

    def take_a_credential(self):
        wanted = {"privilege": "TABLE_READ_DATA"}
        credential = self.app.call("POST", f"/objects/{self.native}/credentials", wanted)
        self.ledger.credentials[credential["access_key_id"]] += 1

    def promote(self):
        """A short decision, a long one, and a short one that deletes rows."""
        table = self.promoting
        self.decide("set-write-flag", mode="mirror", object=table)
        self.decide("promote", object=table)
        self.promoting = self.bear("postgres")
        self.decide("reclaim-rows", object=table)

    def decide(self, kind, **params):
        """Proposes anew where an outage or a writer spoiled the proposal, as an owner would."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            proposal = {"kind": kind, "params": params, "reason": "The fault run."}
            path = f"/decisions/{self.owner.call('POST', '/decisions', proposal)['id']}"
            decision = self.owner.call(
                "POST", f"{path}/approve", refusals=("guard-failed", "stale", "already-decided")
            )
            # One whose target is busy is scheduled for the worker.
            while (state := self.owner.call("GET", path)["state"]) in ("scheduled", "applying"):
                assert time.monotonic() < deadline, f"{kind} is still {state}."
                time.sleep(0.3)
            if decision.get("state", "scheduled") != "scheduled":
                assert state == "applied", self.owner.call("GET", path)
            if state == "applied":
                return self.ledger.approved.append(path.rpartition("/")[2])
            assert time.monotonic() < deadline, (kind, decision)
            self.ledger.retries[decision.get("code", state)] += 1
            time.sleep(1)
