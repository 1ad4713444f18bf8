"""Every page and list route, and the census, at 10,000 and at 100,000 datasets.

`python -m benchmarks.scale [PART OF AN ADDRESS]`. Both estates are the demo, grown by SQL, with a
million access events. Each has its own database and process, and they take turns.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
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
ROUNDS = int(os.environ.get("ROUNDS", "5"))

EVENTS = """
    INSERT INTO access_events (at, principal, workspace_id, dataset_id, action, privilege, outcome)
    SELECT now() - random() * interval '30 days', 'aerodata-app', p.workspace_id, d.id,
           'vend', 'TABLE_READ_DATA', 'granted'
    FROM datasets d JOIN projects p ON p.id = d.project_id, generate_series(1, 100)
"""


def main(only: str = "") -> None:
    with harness.servers(), ExitStack() as running:
        logins = _demo()
        small, large = (running.enter_context(_estate(url)) for url in _databases())
        censuses = [each.submit(_census).result() for each in (small, large)]
        for size, seconds in zip((SMALL, LARGE), censuses, strict=True):
            harness.figure(f"The first census of {size:,} datasets", seconds, "s")
        harness.ratio("The census, at ten times the size", censuses[1] / censuses[0], at_most=10)
        compare(small, large, logins, only)


def compare(small: Any, large: Any, logins: dict[str, Any], only: str) -> None:
    visits = [each for each in small.submit(_visits).result() if only in each[1]]
    same_queries = quick = 0
    for who, address in visits:
        rounds = [
            [each.submit(_visit, who, logins[who], address).result() for each in (small, large)]
            for _ in range(ROUNDS)
        ]
        (few, _), (many, _) = rounds[-1]
        short, long = (statistics.median(r[size][1] for r in rounds) for size in (0, 1))
        same_queries += few == many
        quick += long <= 2 * short
        mark = "" if few == many and long <= 2 * short else "  MISSED"
        sys.stdout.write(
            f"{few:4} {many:4} queries {short * 1000:7.0f} {long * 1000:7.0f} ms"
            f"  {address[:70]} as {who}{mark}\n"
        )
    harness.figure("Addresses", len(visits), "")
    harness.figure("With the same number of queries", same_queries, "")
    harness.figure("At most twice as slow", quick, "")


def _demo() -> dict[str, Any]:
    from django.core.management import call_command

    logins = Path(os.environ["CARBON_HOME"], "logins.json")
    call_command("migrate", verbosity=0, skip_checks=True)
    call_command("setup", demo=True, logins=logins)
    harness.disconnect()
    return json.loads(logins.read_text())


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


def _visits() -> list[tuple[str, str]]:
    from django.urls import reverse

    from governance.api.urls import router
    from governance.console.site import site

    lists = [f"/api/v1/{path}" for path, view, _ in router.registry if hasattr(view, "list")]
    tables = [f"admin:{m._meta.app_label}_{m._meta.model_name}_changelist" for m in site._registry]
    return [
        *(("owner", address) for address in (*_pages(), *map(reverse, tables), *lists)),
        *(("aerodata-app", address) for address in lists),
    ]


def _pages() -> Iterator[str]:
    """Those of the console's URL table that need no argument, or one that both estates share."""
    from django.urls import reverse

    from governance.console.sections import SECTIONS
    from governance.console.urls import PAGES
    from governance.decisions.kind import KINDS
    from governance.models import Dataset, Port, Principal, Workspace
    from governance.rollout.phases import STAGES

    choices: dict[str, Any] = {
        "dataset": [Dataset.objects.get(name="fighter_jets").id],
        "tenant": [Workspace.objects.get(slug="aerodata").id],
        "port": [Port.objects.get(name="map.geo").id],
        "principal": [Principal.objects.get(name="aerodata-app").id],
        "section": SECTIONS,
        "phase": STAGES,
        "kind": KINDS,
    }
    for page in PAGES:
        for values in product(*(choices.get(name, ()) for name in page.pattern.converters)):
            yield reverse(f"console:{page.name}", args=values)


def _visit(who: str, login: dict[str, str], address: str) -> tuple[int, float]:
    """Queries on all three connections, and seconds."""
    from django.db import connections
    from django.test.utils import CaptureQueriesContext

    client = _client(who, login["token"])
    with ExitStack() as watching:
        made = [watching.enter_context(CaptureQueriesContext(each)) for each in connections.all()]
        started = time.perf_counter()
        response = client.get(address)
        response.getvalue()
        seconds = time.perf_counter() - started
    assert response.status_code < 500, address
    return sum(map(len, made)), seconds


@cache
def _client(who: str, token: str) -> Any:
    from django.test import Client

    from governance.models import Principal

    client = Client(headers={"Authorization": f"Bearer {token}"})
    client.force_login(Principal.objects.get(name=who), "django.contrib.auth.backends.ModelBackend")
    return client


if __name__ == "__main__":
    main(*sys.argv[1:])
