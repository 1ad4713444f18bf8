"""Times one tenant's small requests and an owner's approvals while another tenant is busy.

Carbon runs as `carbon up` runs it, with default settings. During each load, a canary that has both
tenants' mirrors is given a failed read, and must roll back.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa

from benchmarks import fairness_loads
from benchmarks.fairness_loads import LOADS, Client, Scene
from benchmarks.harness import figure, installation, ratio, seconds
from carbon.local.children import Child
from carbon.local.ports import LOOPBACK, free_ports
from carbon.local.servers import answers

MIRRORS = 30
LARGE_ROWS = 2_000_000
LOADS_IN_A_ROUND = 10
TARGET = 3
COLUMNS = [{"name": "id", "type": "long", "required": True}, {"name": "text", "type": "string"}]

Times = dict[str, list[float]]


@contextmanager
def carbon() -> Iterator[tuple[int, Child]]:
    from carbon import services
    from carbon.local.stack import WORKER_PROCESSES

    [port], folder = free_ports(1), Path(os.environ["CARBON_HOME"])
    with ExitStack() as running:
        for name, service in {
            "scheduler": services.scheduler(),
            "worker": services.worker(work=WORKER_PROCESSES),
            "web": services.web(LOOPBACK, port),
        }.items():
            log = folder / f"{name}.log"
            child = Child(name, service.command, log=log, env=service.environment)
            running.callback(child.kill)
        child.wait_until(lambda: answers(port, "/healthz"))
        yield port, child


class Tenants:
    """`bench`, which is busy, and `calm`."""

    def __init__(self, port: int) -> None:
        from governance.access.grants import grant
        from governance.access.principals import create_principal
        from governance.access.tokens import issue_token
        from governance.datasets.tenants import create_tenant
        from governance.models import Principal, Privilege

        owner, busy = (Principal.objects.get(name=name) for name in ("owner", "bench-app"))
        calm = create_principal("calm-app", Principal.Kind.SERVICE, actor=owner)
        reporter = create_principal("reporter", calm.kind, role="operator", actor=owner)
        grant(calm, Privilege, workspace := create_tenant("calm", "Calm", actor=owner), actor=owner)
        tokens = [issue_token(each, "bench", actor=owner) for each in (busy, calm, owner, reporter)]
        self._client = {
            name: partial(Client, port, token)
            for name, token in zip(("busy", "calm", "owner", "reporter"), tokens, strict=True)
        }
        self.small = f"/iceberg/v1/{workspace.catalogs.get().id}/namespaces/default/tables/small"
        _table(calm, "calm", "small", "iceberg", 1000)
        self.plain = _table(calm, "calm", "plain", "postgres", 10)
        large = _table(busy, "bench", "large", "iceberg", LARGE_ROWS)
        self.mirror = _table(calm, "calm", "mirror", "postgres", 10, mirrored=True)
        mirrors = [
            _table(busy, "bench", f"mirror_{n}", "postgres", 10, mirrored=True)
            for n in range(MIRRORS)
        ]
        self.scene = Scene(port, tokens[0], tokens[2], large, mirrors)
        self._modes = itertools.cycle(["off", "unset"])

    def time_requests(self, rounds: int) -> Times:
        calm, owner = self._client["calm"](), self._client["owner"]()
        load = partial(calm.ok, "GET", self.small)
        query = {"workspace": "calm", "sql": "SELECT count(*) FROM small WHERE id > 5"}
        times: Times = {"Catalog loads": [], "Small queries": [], "Approvals": []}
        for _ in range(rounds):
            times["Catalog loads"] += [seconds(load) for _ in range(LOADS_IN_A_ROUND)]
            times["Small queries"].append(seconds(partial(calm.ok, "POST", "/api/v1/sql", query)))
            path = owner.propose("set-write-flag", object=self.plain, mode=next(self._modes))
            times["Approvals"].append(seconds(partial(owner.ok, "POST", path)))
        return times

    def start_canary(self, port: str) -> None:
        from governance.models import Canary, Port

        Port.objects.create(name=port)
        owner = self._client["owner"]()
        owner.ok("POST", owner.propose("port-mode", port=port, steps=[100]))
        wait_until(Canary.objects.filter(port=port, state="running").exists)

    def fail_canary(self, port: str) -> None:
        """Reports a read that Iceberg failed, and waits for the canary to roll back."""
        from governance.models import Canary

        read = {"id": str(uuid4()), "port": port, "dataset": self.mirror, "age_ms": 0}
        read |= {"authority": "flags", "routed_to": "iceberg", "served_from": "postgres"}
        self._client["reporter"]().ok("POST", "/api/v1/observations", {"observations": [read]})
        wait_until(Canary.objects.filter(port=port, state="rolled-back").exists)

    def cancel_queries(self) -> bool:
        """Returns whether none was running."""
        owner = self._client["owner"]()
        running = owner.ok("GET", "/api/v1/queries?state=running")["results"]
        for query in running:
            owner.ok("POST", f"/api/v1/queries/{query['id']}/cancel")
        return not running


def _table(
    actor: Any, workspace: str, name: str, substrate: str, rows: int, *, mirrored: bool = False
) -> str:
    from governance.door.handle import open_dataset
    from governance.gate.births import NewObject, create_object
    from governance.models import WriteFlag
    from storage.rows.shape import Shape

    shape = Shape.parse(COLUMNS, [] if substrate == "iceberg" else ["id"])
    new = NewObject(workspace=workspace, name=name, shape=shape, storage_backend=substrate)
    dataset = create_object(new, actor=actor)
    if mirrored:
        WriteFlag.objects.create(dataset=dataset, mode="mirror")
    text = [f"A row of ordinary length, number {n}" for n in range(rows)]
    open_dataset(dataset.id, actor=actor).append(pa.table([range(rows), text], shape.arrow))
    return str(dataset.id)


def wait_until(is_so: Callable[[], object], patience: float = 120) -> None:
    deadline = time.monotonic() + patience
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {patience} seconds for {is_so}.")
        time.sleep(0.2)


@contextmanager
def busy(name: str, tenants: Tenants) -> Iterator[None]:
    from governance.models import SyncRequest

    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=fairness_loads.run, args=(name, tenants.scene, theirs))
    process.start()
    try:
        ours.recv()
        time.sleep(fairness_loads.START_SECONDS)
        yield
        ours.send("stop")
        sys.stdout.write(f"  Its finished requests, by status: {ours.recv()}\n")
    finally:
        process.kill()
        process.join()
    time.sleep(2)  # Until none of its requests still waits for a place.
    wait_until(lambda: tenants.cancel_queries() and not SyncRequest.objects.exists())


def p99(times: list[float]) -> float:
    return statistics.quantiles(times, n=100, method="inclusive")[98]


def report(times: Times, quiet: Times | None = None) -> None:
    for name, each in times.items():
        median = statistics.median(each) * 1000
        figure(f"  {name}: p99 of {len(each):,} (median {median:.1f} ms)", p99(each) * 1000, "ms")
        if quiet:
            ratio("    against quiet", p99(each) / p99(quiet[name]), at_most=TARGET)


def megabytes(parent: int) -> float:
    """The resident memory of the web server's processes."""
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in children)
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def main(names: list[str], rounds: int) -> None:
    from governance.models import SyncRequest

    with carbon() as (port, web):
        tenants = Tenants(port)
        wait_until(lambda: not SyncRequest.objects.exists())
        for _ in range(8):  # On new connections, so that each web process is warm.
            tenants.time_requests(2)
        sys.stdout.write("Quiet\n")
        report(quiet := tenants.time_requests(rounds))
        figure("  The web server's memory", megabytes(web.pid), "MB")
        for name in names:
            sys.stdout.write(f"{LOADS[name][0]}\n")
            tenants.start_canary(name)
            with busy(name, tenants):
                report(tenants.time_requests(rounds), quiet)
                figure("  The web server's memory", megabytes(web.pid), "MB")
                took = seconds(partial(tenants.fail_canary, name))
                figure("  A failed canary rolled back after", took, "s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", action="append", choices=LOADS, help="only this one (all)")
    parser.add_argument("--rounds", type=int, default=100, help="to measure under each load")
    options = parser.parse_args()
    with installation("P3"):
        main(options.load or list(LOADS), options.rounds)
