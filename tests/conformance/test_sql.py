"""TPC-H through the gateway, on every engine, against bare DuckDB on the generated files."""

import threading
from uuid import uuid4

import duckdb
import pytest
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application

from benchmarks import tpch
from governance.access.tokens import issue_token
from governance.door.uploads import create_with_rows
from governance.gate.births import NewObject
from governance.models import AccessEvent, ApiToken, Dataset
from governance.sql import gateway
from governance.sql.equivalence import difference, ordering
from governance.sql.gateway import QueryRequest
from governance.sql.results import collect
from governance.sql.statements import parse
from storage.rows.shape import Shape
from tests.conformance.tenants import Tenant
from tests.governance.policies.people import people, protect, query, reader, seen
from tests.support.estate import refusal
from tests.support.history import current, now
from tests.support.legacy import decide
from tests.support.rest import eventually
from tests.support.sql_generator import generate
from tests.support.sql_oracle import SEED, TIMES, Oracle
from tests.support.threads import apart

pytestmark = pytest.mark.timeout(1800)

SCALE = 0.01
ON_SPARK = (1, 3, 4, 6, 8, 13, 15, 22)
MIXED = {"lineitem", "part", "customer", "nation"}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    return tpch.generate(tmp_path_factory.mktemp("tpch"), SCALE)


@pytest.fixture
def load(estate, generated):
    def on_iceberg(natives):
        for name, path in generated.items():
            substrate = "iceberg" if name in natives else "postgres"
            new = NewObject(workspace="east", name=name, storage_backend=substrate)
            create_with_rows(new, tpch.reader(path), actor=estate.app)

    return on_iceberg


@pytest.fixture
def differences(estate, generated):
    bare = duckdb.connect()
    for name, path in generated.items():
        bare.read_parquet(str(path)).create_view(name)

    def of(number, engine):
        sql = tpch.query(number)
        rows = bare.sql(sql)
        # The gateway gives a sum of integers as an integer.
        narrow = ("::BIGINT" if kind.id == "hugeint" else "" for kind in rows.types)
        rows = rows.project(", ".join(f"#{n}{cast}" for n, cast in enumerate(narrow, 1)))
        expected = collect(rows.to_arrow_reader(), 10_000)
        found = gateway.run(
            QueryRequest(workspace="east", sql=sql, engine=engine), actor=estate.app
        ).result
        assert len(expected.rows), number
        return difference(expected, found, ordering(parse(sql).tree, found.rows.column_names))

    return lambda numbers, engine: {n: why for n in numbers if (why := of(n, engine))}


@pytest.mark.parametrize("natives", [tpch.TABLES, MIXED], ids=["iceberg", "mixed"])
def test_all_22_on_duckdb(load, differences, natives):
    load(natives)
    assert differences(range(1, 23), "duckdb") == {}


@pytest.mark.exhaustive
def test_all_22_on_jsonb_rows(load, differences):
    load(())
    assert differences(range(1, 23), "duckdb") == {}
    assert differences(range(1, 23), "postgres") == {}


@pytest.fixture
def catalog_url(estate, spark, settings):
    """This process's own, so that Spark sees the test's estate."""
    with ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler) as server:
        server.set_app(get_wsgi_application())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings.SPARK_URL, settings.SQL_SECONDS = spark.connect_url, 900
        settings.SPARK_CATALOG_URL = f"http://127.0.0.1:{server.server_port}/iceberg"
        yield settings.SPARK_CATALOG_URL
        server.shutdown()


@pytest.mark.exhaustive
def test_a_sample_on_spark(catalog_url, load, differences):
    load(tpch.TABLES)
    assert differences(ON_SPARK, "spark") == {}
    assert {*AccessEvent.objects.values_list("principal", flat=True)} == {"east-app"}
    assert not ApiToken.objects.exists()


def test_spark_gives_a_bound_principal_what_the_door_does(estate, catalog_url):
    table, analyst = people(estate), reader(estate)
    protect(estate, dataset=table, column="ssn", mask="hash", filter="region = 'EU'")

    answer = query(estate, analyst, "FROM people ORDER BY id", engine="spark").json()

    assert answer.get("rows") == [list(row.values()) for row in seen(analyst, table)], answer
    assert [row[0] for row in answer["rows"]] == [1, 3]


def test_spark_answers_generated_queries_as_duckdb_does_or_refuses(estate, catalog_url):
    oracle = Oracle(estate, {"t": "iceberg", "u": "iceberg"})
    queries = generate(SEED, 60 * TIMES, exotic=0.1)

    assert oracle.differences(queries, "spark") == {}
    assert oracle.answered > 0.75 * len(queries), oracle.refused


def test_spark_and_carbon_agree_on_a_table_as_it_was_and_after_a_rollback(
    estate, spark, catalog_url
):
    token = issue_token(estate.app, "spark", actor=estate.owner)
    table = spark.attach("past", Tenant(catalog_url, "east", "east-app", token)) + ".default.t"
    spark.sql(f"CREATE TABLE {table} (id BIGINT, a STRING) TBLPROPERTIES ('format-version' = '3')")
    spark.sql(f"INSERT INTO {table} VALUES (1, 'x'), (2, 'y')")
    dataset, lineage = Dataset.objects.get(name="t"), f"SELECT id, _row_id FROM {table} ORDER BY id"
    first, then, row_ids = current(dataset), now(), spark.sql(lineage)
    spark.sql(f"ALTER TABLE {table} RENAME COLUMN a TO b")
    spark.sql(f"INSERT OVERWRITE {table} VALUES (2, 'z'), (3, 'w')")

    sql = f"""SELECT v.a, t.b FROM t AS v AT (VERSION => {first}) LEFT JOIN t USING (id)
              WHERE id IN (SELECT id FROM t FOR TIMESTAMP AS OF '{then}') ORDER BY 1"""
    for engine in ("spark", "duckdb"):
        answer = gateway.run(
            QueryRequest(workspace="east", sql=sql, engine=engine), actor=estate.app
        )
        assert answer.result.rows.to_pydict() == {"a": ["x", "y"], "b": [None, "z"]}

    decide(estate, "rollback", object=dataset.id, snapshot=first)
    spark.sql(f"REFRESH TABLE {table}")
    assert spark.sql(lineage) == row_ids
    spark.sql(f"INSERT INTO {table} VALUES (4, 'v')")
    assert spark.sql(f"SELECT _row_id FROM {table} WHERE id = 4") == spark.sql(
        "SELECT 4L AS _row_id"
    )


def test_a_view_that_spark_made_gives_what_spark_gives(estate, spark, catalog_url):
    token = issue_token(estate.app, "spark", actor=estate.owner)
    home = spark.attach("main", Tenant(catalog_url, "east", "east-app", token)) + ".default"
    kinds = {"f": "float", "d": "double", "m": "decimal(9,2)", "s": "string", "day": "date"}
    shape = Shape.parse([{"name": name, "type": kind} for name, kind in kinds.items()])
    values = [(0.1, 1.005, "-2.70", "a%ß", "2024-02-29"), (2.5, -3.5, "2.50", " a\\b\xa0", None)]
    estate.append(
        estate.create("t", shape=shape), [dict(zip(kinds, v, strict=True)) for v in values]
    )
    expressions = [
        *(
            "f > 0.1",
            "f IN (0.1, 2.5)",
            "m BETWEEN 0.5 AND 2.5",
            "CAST(d AS INT)",
            "INT(m)",
            "7L / 2",
        ),
        *(
            "CAST(m AS STRING)",
            "round(d, 2)",
            "round(m)",
            r"s LIKE 'a\\%%'",
            r"s NOT LIKE '%\\\\b%'",
        ),
        *(
            "upper(s)",
            "trim(s)",
            "substring(s, 2, 2)",
            "left(s, -1)",
            "concat(s, NULL)",
            "length(s)",
        ),
        *("date_add(day, 1)", "dayofweek(day)", "datediff(day, DATE '2024-01-01')", "year(day)"),
        *("greatest(m, NULL)", "floor(d)", "rank() OVER (ORDER BY day)"),
    ]
    names = ", ".join(f"c{n}" for n in range(len(expressions)))
    query = f"SELECT {', '.join(expressions)} FROM {home}.t"
    spark.sql(f"CREATE VIEW {home}.v ({names}) AS {query}")

    found = gateway.run(
        QueryRequest(workspace="east", sql="FROM v ORDER BY c1, c2"), actor=estate.app
    )
    expected = spark.session.sql(f"SELECT * FROM {home}.v ORDER BY c1, c2").collect()
    for ours, theirs in zip(found.result.rows.to_pylist(), expected, strict=True):
        assert dict(zip(expressions, ours.values(), strict=True)) == dict(
            zip(expressions, theirs, strict=True)
        )


def test_what_spark_has_changed_reads_the_same_on_both_engines(estate, spark, catalog_url):
    token = issue_token(estate.app, "spark", actor=estate.owner)
    table = spark.attach("east", Tenant(catalog_url, "east", "east-app", token)) + ".default.t"
    modes = ", ".join(f"'write.{each}.mode' = 'merge-on-read'" for each in ("delete", "update"))
    for statement in (
        f"CREATE TABLE {table} (id INT, a STRING, b STRING) USING iceberg TBLPROPERTIES ({modes})",
        f"INSERT INTO {table} SELECT id, 'a', 'b' FROM range(5)",
        f"DELETE FROM {table} WHERE id = 1",
        f"UPDATE {table} SET a = 'changed' WHERE id = 2",
        f"ALTER TABLE {table} DROP COLUMN b",
        f"ALTER TABLE {table} RENAME COLUMN a TO b",
        f"ALTER TABLE {table} ADD COLUMN a STRING",
        f"ALTER TABLE {table} ALTER COLUMN id TYPE BIGINT",
        f"INSERT INTO {table} VALUES (9, 'new', 'added')",
        "CREATE VIEW east.default.v (n) AS SELECT `id` FROM east.default.t WHERE b <=> 'a'",
    ):
        spark.sql(statement)

    def ask(sql, engine):
        return estate.api().post("/sql", {"workspace": "east", "sql": sql, "engine": engine})

    kept = [[0, "a", None], [2, "changed", None], [3, "a", None], [4, "a", None]]
    for engine in ("duckdb", "spark"):
        answer = ask("FROM t ORDER BY id", engine).json()
        assert answer.get("rows") == [*kept, [9, "new", "added"]], answer
        assert ask("SELECT sum(n) FROM v", engine).json().get("rows") == [[7]]

    setting = "${spark.sql.session.timeZone}"
    assert ask(f"SELECT '{setting}', 'a\\'", "spark").json()["rows"] == [[setting, "a\\"]]
    assert refusal(ask("SELECT b::INT FROM t", "spark")) == (409, "engine-unable")
    unlisted = ask("SELECT reflect('java.lang.Math', 'abs', 1)", "spark")
    assert refusal(unlisted) == (409, "engine-unable")


def joining(spark):
    """Whether a thread of the JVM is in a task's generated code for an aggregate."""
    stacks = spark.session._jvm.org.apache.spark.util.Utils.getThreadDump()
    return any("doAggregate" in each.stackTrace().toString() for each in stacks)


def test_a_runaway_on_spark_is_stopped(estate, catalog_url, spark):
    """A task ends when it next reads. A join of literals never reads, so it would run on."""
    api, query, body = estate.api(), uuid4(), {"workspace": "east"}
    for name, rows in (("many", 5_000_000), ("few", 20_000)):
        made = f"CREATE TABLE {name} AS SELECT range AS n FROM range({rows})"
        assert api.post("/sql", body | {"sql": made}).status_code == 200
    body["engine"], joined = "spark", "SELECT sum(many.n * few.n % 7) FROM many, few"

    running = apart(api.post, "/sql", body | {"sql": joined, "id": str(query)})
    eventually(lambda: running.done() or joining(spark))
    api.post(f"/queries/{query}/cancel")

    assert refusal(running.result()) == (409, "query-cancelled")
    eventually(lambda: not joining(spark))
    assert api.post("/sql", body | {"sql": "SELECT 1"}).json()["rows"] == [[1]]
