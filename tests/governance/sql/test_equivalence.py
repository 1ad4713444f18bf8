import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from governance.census.milestones import programmes
from governance.decisions.approval import approve
from governance.door.handle import open_dataset
from governance.models import Equivalence, Query
from governance.refusals import GuardFailed
from governance.sql import engines
from governance.sql.equivalence import difference, ordering
from governance.sql.results import collect
from governance.sql.statements import parse
from storage.rows.shape import Shape
from tests.support.estate import refusal, sql
from tests.support.legacy import decide, proposal, undo


@pytest.fixture
def third_engine(tmp_path, monkeypatch):
    """Built and installed by pip, in a folder of its own."""
    source = shutil.copytree(Path(__file__).with_name("third"), tmp_path / "source")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", source], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    engines.installed.cache_clear()
    yield
    engines.installed.cache_clear()


@pytest.fixture
def compare(ask):
    def verdict(query, candidate):
        evidence = ask(query, path="/equivalences", candidate=candidate).json()
        return evidence["control"], evidence["verdict"]

    return verdict


@pytest.mark.slow
def test_a_third_engine_plugs_in_and_a_planted_difference_blocks_the_move(
    estate, tables, third_engine, ask, compare
):
    flights, old = tables
    assert programmes.sql_through_gateway.measure() is None
    with pytest.raises(GuardFailed, match="Compare one"):
        decide(estate, "move-sql", object=flights.id, engine="sqlite")

    assert compare("SELECT id, tail FROM flights ORDER BY id", "sqlite") == ("duckdb", "equal")
    assert compare("SELECT nothing FROM flights", "sqlite") == ("duckdb", "inconclusive")
    assert compare("SELECT random() FROM flights", "sqlite") == ("duckdb", "inconclusive")
    filed = proposal(estate, "move-sql", object=flights.id, engine="sqlite")

    planted = "SELECT tail FROM flights WHERE tail LIKE 'N%'"
    estate.append(flights, [{"id": 4, "tail": "n-secret"}])
    assert compare(planted, "sqlite") == ("duckdb", "different")
    with pytest.raises(GuardFailed, match="The control has 2 rows, the candidate 3"):
        approve(filed, actor=estate.owner)
    assert "n-secret" not in str([*Equivalence.objects.values(), *Query.objects.values()])

    open_dataset(flights.id, actor=estate.app).delete(where="id = 4")
    assert compare(planted, "sqlite") == ("duckdb", "equal")
    moved = decide(estate, "move-sql", object=flights.id, engine="sqlite")
    assert ask("SELECT count(*) FROM flights").json()["engine"] == "sqlite"
    assert ask("SELECT count(*) FROM flights, old").json()["engine"] == "duckdb"

    answer = ask("FROM flights").json()
    assert (answer["engine"], answer["warnings"]) == ("duckdb", ["fell-back"])
    assert answer["tables"][0]["served_from"] == "iceberg"
    assert refusal(ask("FROM flights", engine="sqlite")) == (409, "engine-unable")
    undo(estate, moved)
    assert ask("SELECT count(*) FROM flights").json()["engine"] == "duckdb"

    assert compare("SELECT avg(id) FROM old", "sqlite") == ("postgres", "equal")
    estate.create("unread")
    assert programmes.sql_through_gateway.measure() == (2, 3)
    assert estate.api(estate.west_app).get("/equivalences").json()["count"] == 0
    assert estate.api(estate.viewer).get("/equivalences").json()["results"][0]["sql"] is None
    assert old.id in Equivalence.objects.latest("at").datasets


@pytest.mark.slow
def test_postgres_answers_as_duckdb_does(estate, tables, ask, compare):
    values = {"Price": "12.50", "day": "2024-05-31", "ratio": 0.1, "raw": "AP8=", "a%b": "é'\\"}
    types = ["decimal(9,2)", "date", "double", "binary", "string"]
    shape = Shape.parse([{"name": n, "type": t} for n, t in zip(values, types, strict=True)])
    estate.append(estate.create("Sales", shape=shape, storage_backend="postgres"), [values, {}])

    assert ask("FROM sales", engine="postgres").json()["rows"][0] == list(values.values())
    assert ask("SELECT price FROM sales", engine="postgres").json()["columns"][0]["name"] == "Price"
    for query in (
        "FROM sales WHERE \"a%b\" = 'é''\\'",
        "SELECT sum(price), avg(price), max(price / 3), count(*) FROM sales",
        "SELECT year(day), day + INTERVAL 1 MONTH FROM sales",
        "SELECT sum(id), avg(DISTINCT id), sum(id) / 4, max(lower(tail)) FROM old",
        "WITH o AS (FROM old) SELECT a.tail, rank() OVER (ORDER BY id) FROM o a ORDER BY 1 DESC",
        "SELECT main.default.old.id FROM main.default.old WHERE id IN (SELECT 2 UNION SELECT 3)",
    ):
        assert compare(query, "duckdb") == ("postgres", "equal"), query
    assert compare("SELECT random() FROM old", "duckdb") == ("postgres", "inconclusive")
    assert refusal(ask("FROM flights", engine="postgres")) == (409, "engine-unable")
    assert refusal(ask("SELECT tail::INT FROM old", engine="postgres")) == (409, "engine-unable")


@pytest.mark.slow
def test_postgres_runs_nothing_that_is_not_listed(tables, ask, rows):
    for query in (
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT set_config('role', 'none', false)",
        "SELECT query_to_xml('SELECT * FROM carbon.governance_apitoken', true, true, '')",
        "SELECT version(), current_user",
        "SELECT 'pg_authid'::regclass",
        "SELECT x.pg_read_file FROM unnest(['PG_VERSION']) x",
        "SELECT ('PG_VERSION').pg_read_file",
        "SELECT INTERVAL '1'' || pg_sleep(1) || ''' DAY",
        "SELECT extract('year FROM now()), (1' FROM DATE '2024-01-01')",
        "SELECT repeat('x', 1000000000)",
        "SELECT o.row_to_json FROM old o",
        "SELECT o.concat FROM (SELECT 1 AS a) o",
        "SELECT (SELECT o.concat) FROM old o",
        "SELECT o::TEXT, (id, id)::TEXT FROM old o",
        "SELECT o::TEXT FROM old o",
        "FROM old FOR UPDATE",
        "FROM pg_authid",
        "FROM pg_catalog.pg_settings",
        "FROM public.dataset_rows",
        "WITH pg_authid AS (FROM pg_authid) FROM pg_authid",
    ):
        response = ask(query, engine="postgres")
        assert refusal(response)[1] in ("engine-unable", "not-found", "invalid"), query
        assert "PostgreSQL says" not in response.json()["detail"], query
    assert rows("WITH pg_authid AS (SELECT 1) FROM pg_authid", engine="postgres") == [[1]]
    assert sql("SELECT count(*) FROM dataset_rows") == [(3,)]


def answer(**columns):
    return collect(pa.table(columns).to_reader(), 1000)


@pytest.mark.parametrize(
    ("control", "candidate", "order", "says"),
    [
        (answer(a=[1, 2]), answer(b=pa.array([2, 1], pa.int32())), [], None),
        (answer(a=[1, 2]), answer(a=[2, 1]), [0], "order differs from row 1"),
        (answer(a=[1, 1], b=["x", "y"]), answer(a=[1, 1], b=["y", "x"]), [0], None),
        (answer(a=[1, 1, 2]), answer(a=[1, 2, 2]), [], "1 of 3 rows differ"),
        (answer(a=[1]), answer(a=[1.0]), [], "an integer on the control, and floating point"),
        (answer(a=["", None]), answer(a=["", ""]), [], "1 of 2 rows differ"),
        (answer(a=[0.1 + 0.2, float("nan")]), answer(a=[float("nan"), 0.3]), [], None),
        (answer(a=[1.0]), answer(a=[1.00000001]), [], "1 of 1 rows differ"),
        (answer(a=[1]), answer(a=[1], b=[1]), [], "1 columns, the candidate 2"),
    ],
)
def test_answers_are_compared_by_type_rows_and_order(control, candidate, order, says):
    found = difference(control, candidate, order)
    assert found is None if says is None else says in found


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ("SELECT a, b FROM (FROM t ORDER BY a)", []),
        ("SELECT a, x + 1 AS b FROM t ORDER BY x + 1, 1", [1, 0]),
        ("(SELECT * FROM t ORDER BY B)", [1]),
        ("SELECT a, b FROM t ORDER BY hidden", [0, 1]),
    ],
)
def test_only_the_outer_order_counts(query, keys):
    assert ordering(parse(query).tree, ["a", "b"]) == keys


@examples(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 9)), min_size=1), st.randoms())
def test_noise_and_shuffling_are_no_difference_but_one_changed_value_is(pairs, random):
    def of(rows):
        return answer(a=[a for a, _ in rows], b=[b / 7 for _, b in rows])

    noisy = [(a, b * (1 + random.uniform(0, 1e-12))) for a, b in random.sample(pairs, len(pairs))]
    assert difference(of(pairs), of(noisy)) is None
    noisy[0] = (noisy[0][0], noisy[0][1] + 0.001)
    assert difference(of(pairs), of(noisy))
