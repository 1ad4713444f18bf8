"""Generated queries give what bare DuckDB gives. `tests/conformance` does the same for Spark."""

import pytest

from tests.support.sql_generator import generate
from tests.support.sql_oracle import SEED, TIMES, Oracle

pytestmark = pytest.mark.slow


def test_duckdb_answers_as_it_does_with_no_gateway(estate):
    oracle = Oracle(estate, {"t": "iceberg", "u": "postgres"})
    queries = generate(SEED, 50 * TIMES, exotic=1)

    assert oracle.differences(queries, "duckdb") == {}
    assert oracle.answered > 0.8 * len(queries)


def test_postgres_answers_as_duckdb_does_or_refuses(estate):
    oracle = Oracle(estate, {"t": "postgres", "u": "postgres"})
    queries = generate(SEED, 50 * TIMES, exotic=0.2)

    assert oracle.differences(queries, "postgres") == {}
    assert oracle.answered > 0.75 * len(queries), oracle.refused
