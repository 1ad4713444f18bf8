"""Table loads and commits through the Iceberg REST API, beside two other catalogs.

All three use one durable PostgreSQL and one store. Eight clients each have a table of their own.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import installation, ratio
from benchmarks.iceberg_rest_clients import Engine, Table, Trial
from carbon.local.ports import LOOPBACK, free_ports

CLIENTS = 8
# By a table's snapshots: the requests of one client in a round. Tables are trimmed between rounds.
LOADS = {1: 100, 1000: 20}
COMMITS = {1: 10, 1000: 5}
TURNS = 2
VENDED = "X-Iceberg-Access-Delegation: vended-credentials"
CARBON, FLOOR = "Carbon", "Bare Django view"
WORK = """\
What each server does for a request:
  Carbon             Checks the token and the grants in PostgreSQL, uncached. A commit, which has
                     an Idempotency-Key, also records a sealed transaction and the key.
                     At 1,000 snapshots its metadata files are gzipped, as is its default.
                     "Vending" adds the belt, a reused credential and a durable access event.
  Nessie             No authentication, audit or vending, and is sent no key. Caches in memory.
                     Serves only the current snapshot, so its tables do not grow.
  RESTCatalogServer  No authentication, audit or vending. Reads the metadata file on each request.
"""

Trials = dict[str, dict[str, Trial]]


@contextmanager
def carbon(folder: Path) -> Iterator[peers.Served]:
    """With its defaults, except that like the peers it logs no requests."""
    [port] = free_ports(1)
    command = [sys.executable, "-m", "carbon.cli", "web", f"--port={port}"]
    settings = {**os.environ, "CARBON_LOG_LEVEL": "WARNING"}
    with peers.serving(CARBON, command, port, folder, settings, probe="/healthz") as served:
        yield peers.Served(CARBON, port, "/iceberg", served.pid)


@contextmanager
def bare_view(folder: Path) -> Iterator[peers.Served]:
    from django.conf import settings

    [port] = free_ports(1)
    command = [sys.executable, "-m", "granian", "benchmarks.iceberg_rest_floor:application"]
    command += ["--interface=wsgi", "--no-ws", f"--host={LOOPBACK}", f"--port={port}"]
    command += [f"--workers={settings.WORKERS}", f"--blocking-threads={settings.THREADS}"]
    with peers.serving(FLOOR, command, port, folder, os.environ, probe="/load") as served:
        yield served


def loads(tables: list[Table], count: int, *headers: str) -> list[list[bytes]]:
    return [[table.load(*headers)] * count for table in tables]


def commits(tables: list[Table], count: int, *, keyed: bool = True) -> list[list[bytes]]:
    for table in tables:
        table.trim()
    return [[table.append(keyed=keyed) for _ in range(count)] for table in tables]


def plan(engines: list[Engine]) -> Trials:
    """By what is measured, then by who is."""
    trials: Trials = {}
    for size in LOADS:
        at = f"at {size:,} snapshot{'s' * (size > 1)}"
        loading, committing = trials[f"Loads {at}"], trials[f"Commits {at}"] = {}, {}
        for engine in engines:
            server = engine.server
            read, written = ([Table(engine, size) for _ in range(CLIENTS)] for _ in range(2))
            load, commit = (
                partial(loads, read, LOADS[size]),
                partial(commits, written, COMMITS[size]),
            )
            loading[server.name], committing[server.name] = (
                Trial(server, load),
                Trial(server, commit),
            )
            if server.name == CARBON:
                loading["Carbon, vending"] = Trial(server, partial(load, VENDED))
                committing["Carbon, no key"] = Trial(server, partial(commit, keyed=False))
    return trials


def measure(trials: Trials, seconds: float) -> None:
    """The servers take turns, so that a busy moment falls on all alike."""
    everyone = [trial for contenders in trials.values() for trial in contenders.values()]
    for trial in everyone:
        Trial(trial.server, trial.scripts).run(seconds)  # The JVMs compile their hot code.
    for trial in everyone * TURNS:
        trial.run(seconds / TURNS)


def report(trials: Trials) -> None:
    write = sys.stdout.write
    write(WORK)
    for title, contenders in trials.items():
        write(f"\n{title:<30}{'a second':>10}{'p50 ms':>10}{'p99 ms':>10}{'server CPU ms':>15}\n")
        for name, trial in contenders.items():
            cuts = statistics.quantiles(trial.latencies, n=100, method="inclusive")
            cpu = trial.cpu_seconds / len(trial.latencies)
            write(f"  {name:<28}{trial.rate:>10,.0f}{cuts[49] * 1e3:>10.1f}{cuts[98] * 1e3:>10.1f}")
            write(f"{cpu * 1e3:>15.2f}\n")
        rates = {name: trial.rate for name, trial in contenders.items()}
        for name in rates:
            if not name.startswith(CARBON):
                target = 0.33 if name == FLOOR else 1.25
                ratio(f"  Carbon against {name}", rates[CARBON] / rates[name], at_least=target)


def main(seconds: float, *, alone: bool) -> None:
    from django.db import connection

    from governance.access.tokens import issue_token
    from governance.models import Principal

    app, owner = (Principal.objects.get(name=name) for name in ("bench-app", "owner"))
    token, folder = issue_token(app, "bench", actor=owner), Path(os.environ["CARBON_HOME"])
    with ExitStack() as running:
        start = running.enter_context
        servers = [start(carbon(folder))]
        for peer in () if alone else (peers.nessie, peers.iceberg_server):
            servers.append(start(peer(folder, os.environ)))
        trials = plan([Engine(server, token) for server in servers])
        with connection.cursor() as cursor:
            cursor.execute("""
                CREATE TABLE public.floor AS SELECT 1 AS id, metadata_text AS metadata
                FROM catalog_table WHERE metadata_text <> ''
                ORDER BY length(metadata_text) LIMIT 1
            """)
        floor = start(bare_view(folder))
        script = [f"GET /load HTTP/1.1\r\nHost: {LOOPBACK}\r\n\r\n".encode()] * LOADS[1]
        trials["Loads at 1 snapshot"][FLOOR] = Trial(floor, lambda: [script] * CLIENTS)
        measure(trials, seconds)
    report(trials)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=4, help="to warm up each figure, and again to measure it"
    )
    parser.add_argument("--alone", action="store_true", help="without the peers, or Java")
    options = parser.parse_args()
    with installation():
        main(options.seconds, alone=options.alone)
