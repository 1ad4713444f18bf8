"""Every page and list route, and the census, at 10,000 and at 100,000 datasets.

`python -m benchmarks.scale [--rounds N] [PART OF AN ADDRESS]`. Both estates are the demo, grown by
SQL, with a million access events. Each has its own database and process, and they take turns.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psycopg

from benchmarks import harness

SMALL, LARGE = 10_000, 100_000

EVENTS = """
    INSERT INTO access_events (at, principal, workspace_id, dataset_id, action, privilege, outcome)
    SELECT now() - random() * interval '30 days', 'aerodata-app', p.workspace_id, d.id,
           'vend', 'TABLE_READ_DATA', 'granted'
    FROM datasets d JOIN projects p ON p.id = d.project_id, generate_series(1, 100)
"""

# One of the demo's services, and one that is granted a tenant of a thousand datasets.
SERVICES = ("aerodata-app", "tenant-0-app")
# Two terms: one that few names hold, and one that nearly all do.
SEARCHES = [f"{page}?q={term}" for page in ("search/", "datasets/") for term in ("jets", "table")]
FILTERED_PAGES = [
    "datasets/?tenant=tenant-0",
    "datasets/?substrate=iceberg",
    "datasets/?lives=native",
    "datasets/?lives=mirror",
    "datasets/?page=100",
    "exposure/?tenant=aerodata",
    "findings/?q=jets",
    "findings/?kind=exposed-pair",
    "findings/?kind=substrate-divergence",
    "findings/?severity=low",
    "findings/?tenant=tenant-0",
    "access-events/?tenant=tenant-0",
    "access-events/?outcome=refused",
    "audit/?actor=owner",
]
FILTERED_LISTS = [
    "objects?workspace=tenant-0",
    "objects?name=fighter_jets",
    "objects?storage_backend=iceberg",
    "findings?state=open",
    "findings?state=open&kind=substrate-divergence",
    "findings?state=open&workspace=tenant-0",
    "access-events?workspace=tenant-0",
]


def main(only: str, rounds: int) -> None:
    with harness.servers(), ExitStack() as running:
        _demo()
        small, large = (running.enter_context(_estate(url)) for url in _databases())
        censuses = [each.submit(_census).result() for each in (small, large)]
        for size, seconds in zip((SMALL, LARGE), censuses, strict=True):
            harness.figure(f"The first census of {size:,} datasets", seconds, "s")
        harness.ratio("The census, at ten times the size", censuses[1] / censuses[0], at_most=10)
        for each in (small, large):
            each.submit(_furnish).result()
        compare(small, large, only, rounds)


def compare(small: Any, large: Any, only: str, rounds: int) -> None:
    """By the quickest of the rounds: noise only ever adds, and would make any two look alike."""
    addresses = same_queries = quick = 0
    for visits in zip(*(each.submit(_visits).result() for each in (small, large)), strict=True):
        who, address = visits[0]
        turns = list(zip((small, large), visits, strict=True))
        if only not in address or not small.submit(_opens, who, address).result():
            continue
        seen = [[at.submit(_visit, *visit).result() for at, visit in turns] for _ in range(rounds)]
        (short, few), (long, many) = map(min, zip(*seen, strict=True))
        addresses += 1
        same_queries += few == many
        quick += long <= 2 * short
        mark = "" if few == many and long <= 2 * short else "  MISSED"
        sys.stdout.write(
            f"{few:4} {many:4} queries {short * 1000:7.0f} {long * 1000:7.0f} ms"
            f"  {address[:70]} as {who}{mark}\n"
        )
    harness.figure("Addresses", addresses, "")
    harness.figure("With the same number of queries", same_queries, "")
    harness.figure("At most twice as slow", quick, "")


def _demo() -> None:
    from django.core.management import call_command

    call_command("migrate", verbosity=0, skip_checks=True)
    call_command("setup", demo=True, logins=Path(os.environ["CARBON_HOME"], "logins.json"))
    harness.disconnect()


def _databases() -> tuple[str, str]:
    small = os.environ["CARBON_DATABASE_URL"]
    server = small.rpartition("/")[0]
    _grow(small, 0, SMALL, EVENTS)
    _execute(f"{server}/postgres", "CREATE DATABASE large TEMPLATE carbon")
    _grow(f"{server}/large", SMALL, LARGE)
    return small, f"{server}/large"


def _grow(url: str, first: int, end: int, *more: str) -> None:
    growth = Path(__file__).with_suffix(".sql").read_text() % {"first": first, "last": end - 1}
    _execute(url, "SET search_path = carbon, public", growth, *more, "VACUUM ANALYZE")


def _execute(url: str, *statements: str) -> None:
    with psycopg.connect(url, autocommit=True) as database:
        for statement in statements:
            database.execute(statement)


def _estate(url: str) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), initializer=_attach, initargs=(url,))


def _attach(url: str) -> None:
    os.environ.update(CARBON_DATABASE_URL=url, CARBON_ALLOWED_HOSTS="testserver")
    harness.attach()


def _census() -> float:
    from django.db import connection

    from governance.census import runs
    from governance.models import Census, Principal

    census = runs.queue(Census.Trigger.SCHEDULE, Principal.system(), send=False)
    seconds = harness.seconds(lambda: runs.run_censuses(wait=True))
    census.refresh_from_db()
    assert census.state == Census.State.COMPLETE, (census.error, census.unknowns)
    connection.cursor().execute("VACUUM ANALYZE")
    return seconds


def _furnish() -> None:
    """A large grant, and a decision that names every native."""
    from governance.access.grants import grant
    from governance.access.principals import create_principal
    from governance.decisions.proposals import propose
    from governance.models import Phase, Principal, Privilege, Workspace
    from governance.rollout.kinds.set_phase import SetPhase

    owner = Principal.objects.get(name="owner")
    service = create_principal("tenant-0-app", Principal.Kind.SERVICE, actor=owner)
    grant(service, Privilege, Workspace.objects.get(slug="tenant-0"), actor=owner)
    propose(SetPhase(phase=Phase.P1), "To be read.", actor=Principal.objects.get(name="operator"))


def _visits() -> list[tuple[str, str]]:
    from governance.api.urls import router

    routes = [path for path, view, _ in router.registry if hasattr(view, "list")]
    lists = [f"/api/v1/{path}" for path in (*routes, *FILTERED_LISTS)]
    pages = [*_pages(), *(f"/{path}" for path in SEARCHES + FILTERED_PAGES)]
    return [*product(["owner"], pages + lists), *product(SERVICES, lists)]


def _pages() -> Iterator[str]:
    """Those of the console's URL table that need no argument, or one that both estates have."""
    from django.urls import reverse

    from governance.admin.urls import PAGES
    from governance.admin.views.dataset import SECTIONS
    from governance.decisions.kind import KINDS
    from governance.models import Census, Dataset, Decision, Finding, Port, Principal, Workspace
    from governance.rollout.phases import STAGES

    choices: dict[str, Any] = {
        "dataset": [Dataset.objects.get(name="fighter_jets").id],
        "tenant": [Workspace.objects.get(slug=slug).id for slug in ("aerodata", "tenant-0")],
        "port": [Port.objects.get(name="map.geo").id],
        "principal": [Principal.objects.get(name=name).id for name in SERVICES],
        "finding": [Finding.objects.get(kind="stranded-rows").id],
        "decision": [Decision.objects.get().id],
        "census": [Census.objects.measured()[0].id],
        "check": ["exposed-pair"],
        "section": SECTIONS,
        "phase": STAGES,
        "kind": KINDS,
    }
    for page in PAGES:
        for values in product(*(choices.get(name, ()) for name in page.pattern.converters)):
            yield reverse(f"console:{page.name}", args=values)


def _opens(who: str, address: str) -> bool:
    """A button's address or a refusal is quick at any size, and would flatter the figures."""
    status: int = _client(who).get(address).status_code
    assert status < 500, address
    return status == 200


def _visit(who: str, address: str) -> tuple[float, int]:
    """Seconds, and queries on all three connections."""
    from django.db import connections

    client, queries = _client(who), 0

    def counting(execute: Callable[..., Any], *query: Any) -> Any:
        nonlocal queries
        queries += 1
        return execute(*query)

    with ExitStack() as watching:
        for each in connections.all():
            watching.enter_context(each.execute_wrapper(counting))
        started = time.perf_counter()
        response = client.get(address)
        response.getvalue()
        seconds = time.perf_counter() - started
    assert response.status_code == 200, (address, response.status_code)
    return seconds, queries


@cache
def _client(who: str) -> Any:
    from django.test import Client

    from governance.access.tokens import issue_token
    from governance.models import Principal

    principal = Principal.objects.get(name=who)
    token = issue_token(principal, "bench", actor=Principal.objects.get(name="owner"))
    client = Client(headers={"Authorization": f"Bearer {token}"})
    client.force_login(principal, "django.contrib.auth.backends.ModelBackend")
    return client


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", metavar="PART OF AN ADDRESS")
    parser.add_argument("--rounds", type=int, default=5)
    main(**vars(parser.parse_args()))
