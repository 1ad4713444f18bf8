"""Spark reads what the door wrote, for every type under every transform, and filters it rightly."""

import pytest
import requests

from tests.support.evolving import EvolvingTable
from tests.support.extremes import ORDERINGS, VALUES, family, is_float, one_of_each, parsed, quoted

pytestmark = pytest.mark.timeout(900)

KINDS = [kind for kind in VALUES if kind != "time"]  # Spark's runtime has no such type.
SPARK_TYPES = {"timestamp": "timestamp_ntz", "timestamptz": "timestamp", "uuid": "string"}
# Java's own faults, which no writer can avoid. Truncating these overflows, so it looks for
# them in the wrong partitions; and it holds -0.0 and 0.0 unequal, where Spark holds them equal.
# It also sorts UUIDs as signed, where Spark sorts them as text.
OVERFLOWING = (-(2**31), -(2**63))
ZEROS = ("-0.0", "0.0")


@pytest.fixture(scope="module")
def send(stack, tenant):
    def answered(method, path, body, query):
        response = session.request(method, stack.url + path, json=body, params=query, timeout=120)
        assert response.ok, (path, query, response.text)
        return response.json()

    with requests.Session() as session:
        session.headers["Authorization"] = f"Bearer {tenant.token}"
        yield answered


@pytest.fixture(scope="module")
def schema(spark, tenant):
    return f"{spark.attach('differential', tenant)}.default"


def literal(value, kind):
    if family(kind) in ("binary", "fixed"):
        return f"X'{parsed(value, kind).hex()}'"
    if kind == "string":
        return f"CAST(X'{value.encode().hex()}' AS string)"
    text = repr(parsed(value, kind)) if is_float(kind) else str(value)
    return f"CAST({quoted(text)} AS {SPARK_TYPES.get(kind, kind)})"


def has_value(column, value, kind):
    """Floats are compared as text, in which -0.0 is not 0.0."""
    if value is None:
        return f"{column} IS NULL"
    if is_float(kind):
        return f"string({column}) = string({literal(value, kind)})"
    return f"{column} = {literal(value, kind)}"


def is_fair(test):
    if test.kind == "uuid" and test.operator in ORDERINGS:
        return False
    return not any(value in OVERFLOWING or str(value) in ZEROS for value in test.values)


def judged(table, test, keys):
    is_ordering = test.operator in ORDERINGS
    return [key for key in keys if not (is_ordering and table.rows[key] in OVERFLOWING)]


@pytest.mark.parametrize("kind", KINDS)
def test_spark_finds_the_same_rows_as_a_table_evolves(spark, schema, send, tenant, kind):
    table = EvolvingTable(send, tenant.warehouse, kind)
    name = f"{schema}.{table.name}"

    # Java 1.12 reads a manifest's fixed values as if they had a length in front.
    table.fill(without=["identity"] if family(kind) == "fixed" else [])

    cases = " ".join(
        f"WHEN {key} THEN {has_value(table.column, value, table.kind)}"
        for key, value in table.rows.items()
    )
    found = spark.sql(f"SELECT id, CASE id {cases} END FROM {name}")
    assert found == [(key, True) for key in sorted(table.rows)]
    tests = {
        test.for_engine(table.column, literal, "startswith"): test
        for test in one_of_each(list(filter(is_fair, table.filters())), table.random)
    }
    selects = (f"SELECT {n}, id FROM {name} WHERE {where}" for n, where in enumerate(tests))
    found = spark.sql(" UNION ALL ".join(selects))
    answers = {
        where: judged(table, test, [key for number, key in found if number == n])
        for n, (where, test) in enumerate(tests.items())
    }
    assert answers == {
        where: judged(table, test, table.passing(test)) for where, test in tests.items()
    }

    table.drop_column()

    spark.sql(f"REFRESH TABLE {name}")
    assert spark.sql(f"SELECT id FROM {name}") == [(key,) for key in sorted(table.rows)]
