"""A query means through the gateway what it means to DuckDB."""

import pytest

from governance.datasets.tenants import create_schema
from governance.models import Dataset
from governance.sql import pushdown
from storage.rows.shape import Shape
from tests.governance.iceberg_rest.engine import Engine
from tests.support.estate import refusal, sql
from tests.support.sql_oracle import create_engine_view

PAIR = {"low": "int", "high": "int"}


@pytest.fixture
def table(estate):
    def create(name, kinds, *rows, **options):
        shape = Shape.parse([{"name": column, "type": kind} for column, kind in kinds.items()])
        dataset = estate.create(name, shape=shape, **{"storage_backend": "postgres"} | options)
        estate.append(dataset, [dict(zip(kinds, row, strict=True)) for row in rows])
        return dataset

    return create


@pytest.fixture
def other(estate):
    return create_schema(estate.east.catalogs.get(), "other", actor=estate.app)


@pytest.mark.parametrize("substrate", ["iceberg", "postgres"])
def test_a_column_that_looks_like_a_keyword_is_the_column(table, rows, substrate):
    kinds = {"id": "int", "current_user": "string", "unit": "string", "d": "date"}
    table("t", kinds, (1, "kim", "month", "2024-05-31"), storage_backend=substrate)

    assert rows("SELECT current_user FROM t") == [["kim"]]
    assert rows("SELECT date_trunc(unit, d) FROM t") == [["2024-05-01T00:00:00"]]


def test_a_column_that_was_wrongly_left_out_is_an_error(table, ask, rows, monkeypatch):
    table("t", {"current_user": "string", "id": "int"}, ("kim", 1))
    monkeypatch.setattr(pushdown, "columns", lambda *_: ["id"])

    assert rows("SELECT count(*), sum(id) FROM t") == [[1, 1]]
    assert refusal(ask("SELECT current_user FROM t")) == (400, "query-failed")


def test_a_filter_is_pushed_only_to_the_column_that_it_names(table, rows):
    table("a", {"É": "int", "code": "int"}, (1, 1))
    table("b", {"é": "int", "code": "string"}, (2, "01"))

    assert rows('SELECT count(*) FROM a, b WHERE "é" = 2') == [[1]]
    assert rows("SELECT count(*) FROM a JOIN b USING (code) WHERE code = '1'") == [[1]]


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["spark", "trino", "duckdb"])
def test_an_engines_view_names_its_columns(estate, table, rows, dialect):
    t = table("t", PAIR, (1, 9))
    swapped = {"high": "int", "low": "int"}
    create_engine_view(estate, "v", "SELECT * FROM t", swapped, dialect)
    create_engine_view(estate, "named", "SELECT low, high FROM t -- both", swapped, dialect)
    estate.open(t).evolve([{"name": "later", "type": "int"}])

    for engine in ("duckdb", "postgres"):
        assert rows("SELECT high FROM v WHERE low = 9", engine=engine) == [[1]]
        assert rows("SELECT high FROM named", engine=engine) == [[1]]
        assert rows("FROM v", engine=engine) == [[1, 9]]


def test_sparks_view_of_all_columns_follows_them_when_they_move(estate, table, rows):
    table("t", {"first": "int"} | PAIR, (0, 1, 9))
    recorded = {"spark.query-column-names": "low,high"}
    create_engine_view(estate, "v", "SELECT * FROM t", {"a": "int", "b": "int"}, "spark", recorded)

    assert rows("SELECT a, b FROM v") == [[1, 9]]


def test_an_engines_view_keeps_its_dialects_meaning_or_is_refused(estate, table, ask, rows):
    table("t", {"n": "int", "d": "double", "s": "string"}, (7, 2.5, "a%"))
    cases = [
        ("spark", "CAST(d + 0.2 AS INT), n / 2, s LIKE 'a\\\\%'", [2, 3.5, True]),
        ("trino", "CAST(d AS INT), n / 2, d / 2", [3, 3, 1.25]),
        ("spark", "array(n)[0], 1, 2", None),
        ("spark", "* FROM (SELECT 1 AS s) a NATURAL JOIN t UNION SELECT *", None),
        ("flink", "n / 2, 1, 2", None),
    ]
    for number, (dialect, selected, expected) in enumerate(cases):
        columns = dict.fromkeys("abc", "double")
        create_engine_view(estate, f"v{number}", f"SELECT {selected} FROM t", columns, dialect)
        if expected:
            assert rows(f"FROM v{number}") == [expected]
        else:
            assert "in the dialect duckdb" in ask(f"FROM v{number}").json()["detail"]


def test_an_engines_view_reads_from_its_default_namespace(estate, table, other, rows):
    table("t", PAIR, (1, 9))
    table("t", PAIR, (2, 8), schema="other")
    where = {"default-namespace": ["other"]}
    create_engine_view(estate, "v", "SELECT t.* FROM t, range(1)", PAIR, "duckdb", **where)

    assert rows("FROM v") == [[2, 8]]


def test_carbons_own_view_is_the_same_after_an_engine_has_loaded_it(estate, table, ask, rows):
    t = table("t", PAIR, (1, 9))
    ask("CREATE VIEW v AS FROM t")
    ask("CREATE VIEW wide AS SELECT * FROM (PIVOT t ON low USING sum(high))")
    assert Engine(estate).send("GET", "namespaces/default/views/v").status_code == 200
    estate.open(t).evolve([{"name": "later", "type": "int"}])

    assert rows("FROM v") == [[1, 9, None]]
    assert rows('SELECT "1" FROM wide') == [[9]]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("WITH RECURSIVE t AS (SELECT n FROM t UNION SELECT n + 1 FROM t WHERE n < 3) FROM t", 6),
        ("WITH RECURSIVE t AS (SELECT n + 1 AS n FROM t) FROM t", 2),
        ("WITH RECURSIVE a AS (FROM t), t AS (SELECT 5 AS n) FROM a", 1),
        ("WITH RECURSIVE t AS (FROM t UNION SELECT n + 1 FROM t INTERSECT SELECT 2) FROM t", 3),
    ],
)
def test_a_table_that_shares_a_recursive_ctes_name_is_read(table, ask, rows, query, expected):
    t = table("t", {"n": "int"}, (1,))
    ask(f"CREATE VIEW v AS {query}")

    assert rows(f"SELECT sum(n) FROM ({query})") == rows("SELECT sum(n) FROM v") == [[expected]]
    assert Dataset.objects.get(name="v").provenance.sources == (t.id,)


@pytest.mark.slow
def test_things_of_one_name_in_two_schemas_are_told_apart(table, other, ask, rows):
    table("t", PAIR, (1, 9))
    table("t", PAIR, (2, 8), schema="other")
    ask("CREATE VIEW v AS FROM t")
    ask("CREATE VIEW other.v AS FROM t")
    query = "SELECT count(*) FROM main.default.{0} WHERE EXISTS (FROM other.{0} WHERE {1})"
    same = "other.{0}.low = main.default.{0}.low"

    for engine in ("duckdb", "postgres"):
        assert rows(query.format("t", same.format("t")), engine=engine) == [[0]]
    assert "Give each an alias" in ask(query.format("v", same.format("v"))).json()["detail"]
    assert rows("SELECT a.low, b.low FROM v a, other.v b") == [[1, 2]]


def test_a_name_that_two_datasets_share_is_refused_everywhere(estate, table, ask, rows):
    twins = table("t", PAIR, (1, 9)), table("twin", PAIR, (2, 8))
    create_engine_view(estate, "v", "SELECT * FROM t", PAIR)
    ask("CREATE VIEW own AS FROM t")
    sql("UPDATE datasets SET name = 'T' WHERE name = 'twin'")
    assert rows('SELECT a.low, b.low FROM t a, "T" b') == [[1, 2]]

    sql("UPDATE datasets SET name = 't' WHERE name = 'T'")
    for response in (
        *map(ask, ["FROM t", "FROM v", "FROM own", "CREATE VIEW again AS FROM t"]),
        Engine(estate).load("t"),
    ):
        assert response.status_code == 409
        assert all(str(twin.id) in response.text for twin in twins)


@pytest.mark.slow
def test_postgres_gives_duckdbs_value_or_refuses(table, ask, rows):
    table("t", {"f": "float", "s": "string", "n": "int"}, (0.1, "a\\bc", 0))

    for expression, expected in {
        "f = 0.1": True,
        "n = 1 IS NULL": False,
        "s LIKE 'a\\b%'": True,
        "round(2.5::DOUBLE)": 3.0,
        "round(0.49999999999999994e0)": 0.0,
        "2.5::INT + 2.5::DOUBLE::INT": 5,
        "'a' < 'B'": False,
        "upper('ñandú')": "ÑANDÚ",
        "trim('\u00a0a ')": "a",
        "'abc'::VARCHAR(2)": "abc",
        "year(DATE '0001-01-01' - 1)": 0,
        "extract(second FROM TIMESTAMP '2024-01-01 00:00:59.9')": 59,
        "(SELECT count(*) FROM (SELECT 1 UNION SELECT 2 INTERSECT SELECT 2))": 2,
    }.items():
        query = f"SELECT {expression} FROM t"
        assert rows(query, engine="postgres") == rows(query) == [[expected]], expression
    for expression in (
        "substring('hello', -2, 2)",
        "upper('ß')",
        "1 / n",
        "f::TEXT",
    ):
        response = ask(f"SELECT {expression} FROM t", engine="postgres")
        assert refusal(response) == (409, "engine-unable"), expression


def test_postgres_reads_stored_values_as_the_door_does(estate, table, ask, rows):
    t = table(
        "t", {"price": "double", "day": "date", "code": "string", "n": "int"}, (1, None, "", 1)
    )
    stored = '{"price": "0.50", "day": "2026-07-01T00:00:00.000Z", "code": 28002, "n": "", "x": 1}'
    sql("UPDATE dataset_rows SET data = %s", stored)

    by_door = [list(row.values()) for row in estate.read(t)]
    assert rows("FROM t", engine="postgres") == by_door == [[0.5, "2026-07-01", "28002", None]]

    sql("""UPDATE dataset_rows SET data = '{"n": "1.5"}'""")
    assert refusal(ask("FROM t", engine="postgres")) == (409, "stored-misfit")
