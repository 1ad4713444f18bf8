"""A masked read against a plain one, and what looking for policies costs a read and a load.

python -m benchmarks.policies [--rows ROWS] [--rounds ROUNDS]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import figure, installation, medians, ratio

COLUMNS = {
    "id": "long",
    "email": "string",
    "card": "string",
    "born": "date",
    "region": "string",
    "note": "string",
    "amount": "double",
    "active": "boolean",
}
POLICIES = {
    "null": {"column": "email", "mask": "null"},
    "hash": {"column": "email", "mask": "hash"},
    "last4": {"column": "card", "mask": "last4"},
    "year": {"column": "born", "mask": "year"},
    "filter": {"filter": "id >= 0"},  # It hides nothing, so both answers are as long.
}
LOADS_IN_A_ROUND = 20


def rows_of(count: int) -> pa.Table:
    ids = pa.arange(0, count)
    digits = pc.multiply(pc.random(count, initializer=1), 10.0**15).cast(pa.int64(), safe=False)
    text = digits.cast(pa.string())
    return pa.table(
        {
            "id": ids,
            "email": pc.binary_join_element_wise(text, "example.com", "@"),
            "card": text,
            "born": pc.bit_wise_and(digits, 2**14 - 1).cast(pa.int32()).cast(pa.date32()),
            "region": pa.array(["EU", "US"]).take(pc.bit_wise_and(ids, 1)),
            "note": pc.binary_join_element_wise("Order", text, "was delivered", " "),
            "amount": pc.random(count, initializer=2),
            "active": pc.equal(pc.bit_wise_and(digits, 1), 0),
        }
    )


def getter(token: str) -> Callable[[str], None]:
    """Sends requests through all of Django, in this process."""
    from django.test import Client

    client = Client(headers={"Authorization": f"Bearer {token}", "Host": "127.0.0.1"})

    def get(path: str) -> None:
        response: Any = client.get(path)
        assert response.status_code == 200, response.getvalue()
        for _chunk in response:
            pass

    return get


def without_lookup(read: Callable[[], None]) -> None:
    with patch("governance.door.reads.restriction_on", lambda dataset, actor: None):
        read()


def time_loads(path: str, token: str, rounds: int) -> None:
    """Calls the WSGI application itself: the test client would take longer than the load."""
    from django.test import RequestFactory

    from carbon.wsgi import application
    from governance.iceberg_rest import lookup

    headers = {"Authorization": f"Bearer {token}", "Host": "127.0.0.1"}
    environ = RequestFactory(headers=headers).get(path).environ

    def start_response(status: str, *headers: Any) -> Any:
        assert status == "200 OK", status

    def load(statement: str) -> None:
        with patch.object(lookup, "_BY_NAME", statement):
            for _ in range(LOADS_IN_A_ROUND):
                application(dict(environ), start_response)

    whole, bare = lookup._BY_NAME, lookup._BY_NAME.replace(lookup._MAY_BE_COVERED, "false")
    assert bare != whole
    times = medians({"with": partial(load, whole), "without": partial(load, bare)}, rounds)
    figure("Loading a table with no policy", times["with"] * 1000 / LOADS_IN_A_ROUND, "ms")
    ratio("  to the same with no lookup", times["with"] / times["without"], at_most=1.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with installation():
        from django.db import transaction

        from governance.access.grants import grant
        from governance.access.principals import create_principal
        from governance.access.tokens import issue_token
        from governance.datasets.policies import set_policy
        from governance.datasets.tags import set_tags
        from governance.door.v1 import Shape, open_dataset
        from governance.gate.births import NewObject, create_object
        from governance.models import Principal, Privilege, Workspace

        app, owner = (Principal.objects.get(name=name) for name in ("bench-app", "owner"))
        tenant = Workspace.objects.get(slug="bench")
        analyst = create_principal("analyst", Principal.Kind.SERVICE, actor=owner)
        grant(analyst, [Privilege.TABLE_READ_DATA], tenant, actor=owner)
        tokens = [issue_token(each, "bench", actor=owner) for each in (app, analyst)]
        plain, masked = map(getter, tokens)
        shape = Shape.parse([{"name": name, "type": kind} for name, kind in COLUMNS.items()])
        table, small = (
            create_object(NewObject(workspace="bench", name=name, shape=shape), actor=app)
            for name in ("people", "small")
        )
        open_dataset(table.id, actor=app).append(rows_of(options.rows))
        open_dataset(small.id, actor=app).append(rows_of(100))

        reads = {
            "a page of 1,000": ("rows", 5 * options.rounds),
            "all as CSV": ("stream?format=csv", options.rounds),
            "all as Arrow": ("stream?format=arrow", options.rounds),
        }
        for policy, terms in POLICIES.items():
            set_policy(tenant, "bench", dataset=table, **terms, exempt=[app], actor=owner)
            for name, (route, rounds) in reads.items():
                path = f"/api/v1/objects/{table.id}/{route}"
                both = {"plain": partial(plain, path), "masked": partial(masked, path)}
                times = medians(both, rounds)
                figure(f"Reading {name}, under {policy}", times["masked"] * 1000, "ms")
                ratio("  to a plain read", times["masked"] / times["plain"], at_most=1.3)

        # The shortest requests, on which the lookup weighs most, beside policies of both sorts.
        with transaction.atomic():
            set_tags(table, ["pii"], "email", actor=app)
        set_policy(tenant, "personal", tag="pii", mask="null", exempt=[app], actor=owner)
        tables = f"/iceberg/v1/{tenant.catalogs.get().id}/namespaces/default/tables"
        time_loads(f"{tables}/small", tokens[1], 100 * options.rounds)
        read = partial(masked, f"/api/v1/objects/{small.id}/rows")
        times = medians(
            {"with": read, "without": partial(without_lookup, read)}, 40 * options.rounds
        )
        figure("Reading 100 rows of a table with no policy", times["with"] * 1000, "ms")
        ratio("  to the same with no lookup", times["with"] / times["without"], at_most=1.05)

        set_policy(tenant, "bench", dataset=small, **POLICIES["hash"], exempt=[app], actor=owner)
        both = {"plain": partial(plain, read.args[0]), "masked": read}
        times = medians(both, 40 * options.rounds)
        figure("Reading those 100 rows, under hash", times["masked"] * 1000, "ms")
        ratio("  to a plain read", times["masked"] / times["plain"], at_most=1.3)


if __name__ == "__main__":
    main()
