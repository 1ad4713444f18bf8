"""Stock DuckDB and Trino create and write tables, by a URL and a token."""

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog

from tests.conformance.engines import EngineError, running_duckdb, running_trino
from tests.support.rest import RestClient

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(1200)]

ROW_GROUP = "write.parquet.row-group-size-bytes"
COLUMNS = [{"name": "id", "type": "long"}, {"name": "tail", "type": "string"}]


@pytest.fixture(scope="module")
def duckdb(tenant, tmp_path_factory):
    with running_duckdb(tmp_path_factory.mktemp("duckdb"), tenant) as sql:
        yield sql


@pytest.fixture(scope="module")
def trino(stack, tenant, tmp_path_factory):
    with running_trino(tmp_path_factory.mktemp("trino"), tenant, stack.local["s3"]) as sql:
        yield sql


@pytest.fixture(params=["duckdb", "trino"])
def engine(request):
    return request.param


@pytest.fixture
def sql(engine, request):
    """Runs statements, in which `{}` starts the name of a table of this engine's."""
    run = request.getfixturevalue(engine)
    return lambda statement: run(statement.replace("{}", f'carbon."default".{engine}_'))


@pytest.fixture(scope="module")
def pyiceberg(tenant):
    return RestCatalog("carbon", uri=tenant.uri, warehouse=tenant.warehouse, token=tenant.token)


@pytest.fixture(scope="module")
def api(stack, tenant):
    return RestClient(stack.url, tenant.token)


def door_rows(api, name):
    [found] = api(f"/objects?name={name}")["results"]
    return sorted(tuple(row.values()) for row in api(f"/objects/{found['id']}/rows")["rows"])


def test_it_creates_writes_evolves_and_drops_a_table(engine, sql, api, pyiceberg):
    sql("CREATE TABLE {}own (id bigint, tail varchar)")
    sql("INSERT INTO {}own VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    sql("UPDATE {}own SET tail = 'B' WHERE id = 2")
    sql("DELETE FROM {}own WHERE id = 3")
    sql("ALTER TABLE {}own ADD COLUMN seats integer")
    sql("INSERT INTO {}own VALUES (4, 'd', 9)")

    rows = [(1, "a", None), (2, "B", None), (4, "d", 9)]
    assert sql("SELECT * FROM {}own") == door_rows(api, f"{engine}_own") == rows
    table = pyiceberg.load_table(f"default.{engine}_own")
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [1, 2, 4]
    assert table.properties[ROW_GROUP] == str(128 << 20)

    sql("DROP TABLE {}own")
    assert not pyiceberg.table_exists(f"default.{engine}_own")


def test_it_creates_a_table_from_a_query_in_a_schema_of_its_own(engine, sql, api):
    sql(f"CREATE SCHEMA carbon.{engine}")
    sql(f"CREATE TABLE carbon.{engine}.{engine}_copy AS SELECT 1 AS id, 'a' AS tail")

    assert door_rows(api, f"{engine}_copy") == [(1, "a")]


def test_a_create_that_fails_leaves_no_table(engine, sql, pyiceberg):
    values = "(VALUES ('1'), ('x')) AS v (text)"
    with pytest.raises(EngineError, match="'x'"):
        sql(f"CREATE TABLE {{}}failed AS SELECT CAST(text AS integer) AS id FROM {values}")

    assert not pyiceberg.table_exists(f"default.{engine}_failed")


def test_it_creates_and_writes_a_partitioned_table(engine, sql, api):
    by_tail = {"duckdb": "PARTITIONED BY (tail)", "trino": "WITH (partitioning = ARRAY['tail'])"}
    sql(f"CREATE TABLE {{}}parts (id bigint, tail varchar) {by_tail[engine]}")
    sql("INSERT INTO {}parts VALUES (1, 'a'), (2, 'b')")
    sql("UPDATE {}parts SET id = 3 WHERE id = 2")

    assert door_rows(api, f"{engine}_parts") == [(1, "a"), (3, "b")]


def test_it_writes_a_table_that_carbon_made_with_a_layout(engine, sql, api, tenant, pyiceberg):
    name, layout = f"{engine}_born", {"row_group_bytes": 64 << 20}
    birth = {"workspace": tenant.warehouse, "name": name, "columns": COLUMNS, "layout": layout}
    born = api("/objects", birth)
    api(f"/objects/{born['id']}/rows", {"rows": [{"id": 1, "tail": "a"}]})

    sql("INSERT INTO {}born VALUES (2, 'b')")
    sql("""
        MERGE INTO {}born AS t USING (VALUES (1, 'A'), (3, 'c')) AS s (id, tail) ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET tail = s.tail
        WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.tail)
    """)

    assert door_rows(api, name) == [(1, "A"), (2, "b"), (3, "c")]
    assert pyiceberg.load_table(f"default.{name}").properties[ROW_GROUP] == str(64 << 20)


@pytest.mark.filterwarnings("ignore:Parquet writer option")
def test_it_reads_and_writes_a_table_whose_metadata_is_gzipped(engine, sql, pyiceberg):
    rows, gzipped = pa.table({"id": [1]}), {"write.metadata.compression-codec": "gzip"}
    table = pyiceberg.create_table(f"default.{engine}_zipped", rows.schema, properties=gzipped)
    table.append(rows)

    sql("INSERT INTO {}zipped VALUES (2)")

    assert sql("SELECT * FROM {}zipped") == [(1,), (2,)]
    assert table.refresh().metadata_location.endswith(".gz.metadata.json")


def test_duckdb_changes_tables_several_times_in_one_transaction(duckdb, api):
    for name in ("one", "two"):
        duckdb(f"CREATE TABLE carbon.default.{name} (id bigint)")

    duckdb("""
        BEGIN;
        INSERT INTO carbon.default.one VALUES (1), (2);
        INSERT INTO carbon.default.two VALUES (9);
        DELETE FROM carbon.default.one WHERE id = 1;
        INSERT INTO carbon.default.one VALUES (3);
        COMMIT
    """)

    assert (door_rows(api, "one"), door_rows(api, "two")) == ([(2,), (3,)], [(9,)])
