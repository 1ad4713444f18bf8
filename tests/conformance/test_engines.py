"""The engine matrix: stock engines, the door and SQL share tables by a URL and a token.

It runs on an installation that the first release made. The tests of one table build on each
other's changes, and each also passes alone.
"""

from uuid import uuid4

import pyarrow as pa
import pytest
from pyiceberg.exceptions import BadRequestError

from tests.conformance.engines import EngineError
from tests.conformance.jvm import require_java
from tests.conformance.matrix import column_types
from tests.conformance.matrix.abilities import ENGINES, Ability
from tests.conformance.matrix.clients import options
from tests.conformance.matrix.first_release import fill_home
from tests.conformance.matrix.running import Engines
from tests.conformance.matrix.tables import Steps, Table, delete_files
from tests.conformance.tenants import with_service
from tests.support.rest import RestClient, eventually
from tests.support.stack import running

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.timeout(1200),
    pytest.mark.filterwarnings("ignore:Parquet writer option"),
]

TENANT = "engines"
ROW_GROUP = "write.parquet.row-group-size-bytes"
WRITERS = ("Door", *ENGINES)
READERS = ("SQL", *WRITERS)
MARKS = {Ability.DOT: ".", Ability.DOLLAR: "$", Ability.PERCENT: "%"}

NO_FOLDERS = {
    "write.object-storage.enabled": "true",
    "write.object-storage.partitioned-paths": "false",
}
# Their partitions have no space, for which DuckDB would be refused the table.
UPSERTS = {"keyed": True, "bases": ("AMS", "São/GRU+1")}
# Each table's maker and settings, and the kinds of delete that its maker must leave in it.
OWN_TABLES = {
    "door": ("Door", {"keyed": True}, set()),
    "pyiceberg": ("PyIceberg", {}, set()),
    "spark": ("Spark", {}, set()),
    "spark_merging": ("Spark", {"merges": True}, {Ability.POSITION_DELETES}),
    "spark_v3": ("Spark", {"merges": True, "version": 3}, {Ability.VECTORS}),
    "trino": ("Trino", {}, {Ability.POSITION_DELETES}),
    "duckdb": ("DuckDB", {}, {Ability.POSITION_DELETES}),
    "duckdb_v3": ("DuckDB", {"version": 3}, {Ability.VECTORS}),
    "flink": ("Flink", UPSERTS, {Ability.EQUALITY_DELETES}),
    "flink_v3": ("Flink", UPSERTS | {"version": 3}, {Ability.EQUALITY_DELETES}),
}
RELEASED_TABLES = ("released_door", "released_pyiceberg")
TABLES = (*OWN_TABLES, *RELEASED_TABLES)
WITH_DELETES = ("trino", "spark_v3", "flink", "flink_v3")
NANOS = "2024-05-31 17:30:00.123456789"


@pytest.fixture(scope="module")
def released():
    by_door, by_pyiceberg = RELEASED_TABLES
    return {by_door: Table(by_door, keyed=True), by_pyiceberg: Table(by_pyiceberg)}


@pytest.fixture(scope="module")
def stack(released, tmp_path_factory):
    require_java()
    home = tmp_path_factory.mktemp("upgraded") / "home"
    port = fill_home(home, TENANT, *released.values())
    with running(home, port=port) as started:
        yield started


@pytest.fixture(scope="module")
def engines(stack, tmp_path_factory, request):
    tenant = with_service(stack, TENANT)
    with Engines(stack, tenant, tmp_path_factory, lambda: request.getfixturevalue("spark")) as each:
        yield each


@pytest.fixture(scope="module")
def tables(engines, released):
    """Gives a table by name, once its maker has written, evolved and deleted from it."""
    known = dict(released)

    def made(name):
        if name in known:
            return known[name]
        maker, settings, _ = OWN_TABLES[name]
        known[name] = Table(name, **settings)
        steps = Steps(engines, maker, known[name])
        steps.create()
        steps.insert(16)
        steps.delete()
        steps.add_column("gate")
        steps.widen_column("seats")
        if maker != "Door":  # It only adds and widens.
            steps.rename_column("reg", "tail")
            steps.drop_column("spare")
        steps.insert(2)
        steps.update()
        return steps.table

    return made


@pytest.fixture(scope="module")
def owner(stack):
    return RestClient.of(stack, "owner")


def check_readers(engines, table, readers=READERS):
    for reader in readers:
        Steps(engines, reader, table).check_rows()


@pytest.mark.parametrize("table", OWN_TABLES)
def test_its_maker_writes_evolves_and_deletes(engines, tables, table):
    made, (_, _, deletes) = tables(table), OWN_TABLES[table]

    loaded = engines["PyIceberg"].load(made)

    assert (loaded.format_version, delete_files(loaded)) == (made.version, deletes)
    assert loaded.properties[ROW_GROUP] == str(128 << 20)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("table", TABLES)
def test_each_reads_it(engines, tables, table, reader):
    Steps(engines, reader, tables(table)).check_rows()


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("table", TABLES)
def test_each_evolves_writes_and_deletes_from_it(engines, tables, table, writer):
    steps = Steps(engines, writer, tables(table))

    steps.add_column(f"by_{writer.lower()}")
    steps.insert(2)
    steps.delete()

    Steps(engines, "Door", steps.table).check_rows()


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("table", TABLES)
def test_each_reads_what_all_have_changed(engines, tables, table, reader):
    Steps(engines, reader, tables(table)).check_rows()


@pytest.fixture(scope="class", params=["PyIceberg", "Spark", "Flink"])
def planner(engines, request):
    engines[request.param].connect(engines.welcome, planning="server")
    yield request.param
    engines[request.param].connect(engines.welcome)


class TestPlannedOnTheServer:
    @pytest.mark.parametrize("table", WITH_DELETES)
    def test_it_reads_the_same_rows(self, stack, engines, tables, planner, table):
        def plans():
            return (stack.home / "logs/web.log").read_text().count(f"/tables/{table}/plan")

        steps, before = Steps(engines, planner, tables(table)), plans()

        steps.check_rows()

        eventually(lambda: plans() > before)


@pytest.mark.parametrize("table", WITH_DELETES)
class TestAfterCarbonHasRewrittenIt:
    @pytest.fixture
    def made(self, tables, table):
        return tables(table)

    @pytest.fixture
    def dataset(self, engines, made):
        return engines["Door"].id(made)

    def test_each_reads_it_after_a_rollback(self, engines, owner, made, dataset):
        snapshot = engines["PyIceberg"].load(made).metadata.current_snapshot_id
        engines["Door"].delete(made, made.rows[0])

        owner.decide(owner, "rollback", object=dataset, snapshot=str(snapshot))

        check_readers(engines, made)

    def test_each_reads_it_after_an_erasure(self, engines, owner, made, dataset):
        owner.decide(owner, "erase-rows", object=dataset, filter=f"id = {made.rows.pop(0)['id']}")

        check_readers(engines, made)

    def test_each_reads_it_after_a_compaction(self, engines, made, dataset):
        compaction = engines["Door"].api.finished(f"/objects/{dataset}/compactions")

        assert compaction["state"] == "complete"
        assert delete_files(engines["PyIceberg"].load(made)) == set()
        check_readers(engines, made)


@pytest.mark.parametrize(
    ("engine", "kind"), [("DuckDB", "timestamp_ns"), ("Flink", "timestamp(9)")]
)
def test_the_door_and_sql_read_its_nanoseconds(engines, engine, kind):
    client, table = engines[engine], Table(f"nanoseconds_by_{engine.lower()}")
    client.sql(f"CREATE TABLE {client.name(table)} (t {kind}) WITH ('format-version' = '3')")

    client.sql(f"INSERT INTO {client.name(table)} SELECT CAST('{NANOS}' AS {kind})")

    rows = [{"t": NANOS.replace(" ", "T")}]
    assert engines["Door"].read(table) == engines["SQL"].read(table) == rows


def upserted_by_flink(flink, kind, value, properties=()):
    """A partitioned table whose one row replaced another."""
    table = Table(f"upserted_{uuid4().hex}")
    settings = options({"write.upsert.enabled": "true", **dict(properties)})
    flink.sql(f"""
        CREATE TABLE {flink.name(table)} (
            id int, base {kind}, s string, PRIMARY KEY (id, base) NOT ENFORCED
        ) PARTITIONED BY (base) WITH ({settings})
    """)
    for text in ("old", "new"):
        flink.sql(f"INSERT INTO {flink.name(table)} SELECT 1, CAST('{value}' AS {kind}), '{text}'")
    return table


@pytest.mark.parametrize(
    ("kind", "value", "properties"),
    [
        ("bigint", "12", {}),
        ("date", "2024-05-31", {}),
        ("string", "007", {}),
        ("string", "A B", NO_FOLDERS),
        ("int", "12", NO_FOLDERS),
    ],
)
def test_duckdb_applies_these_equality_deletes(engines, kind, value, properties):
    table = upserted_by_flink(engines["Flink"], kind, value, properties)

    duckdb = engines["DuckDB"]
    assert duckdb.sql(f"SELECT s FROM {duckdb.name(table)}") == [{"s": "new"}]


@pytest.mark.parametrize(("kind", "value"), [("string", "A B"), ("string", "null"), ("int", "12")])
def test_duckdb_is_refused_deletes_that_it_would_misread_until_a_compaction(engines, kind, value):
    table, door = upserted_by_flink(engines["Flink"], kind, value), engines["Door"]
    duckdb = engines["DuckDB"]

    with pytest.raises(EngineError, match="Compact the table first"):
        duckdb.read(table)

    upserted = engines["PyIceberg"].load(table).current_snapshot()
    assert door.api.finished(f"/objects/{door.id(table)}/compactions")["state"] == "complete"
    assert [row["s"] for row in duckdb.read(table)] == ["new"]
    then = f"TIMESTAMP => epoch_ms({upserted.timestamp_ms})"
    for at in (f"VERSION => {upserted.snapshot_id}", then):
        with pytest.raises(EngineError, match="duckdb-may-misapply-the-equality-deletes"):
            duckdb.sql(f"SELECT s FROM {duckdb.name(table)} AT ({at})")


def test_duckdb_is_refused_a_delete_that_it_would_apply_to_other_partitions(engines):
    flink, table = engines["Flink"], Table("overreached", keyed=True)
    columns = f"{flink.columns(table)}, PRIMARY KEY (id) NOT ENFORCED"
    flink.sql(f"CREATE TABLE {flink.name(table)} ({columns}) PARTITIONED BY (base)")
    gone, kept = (table.row(0) | {"base": base} for base in ("AMS", "GRU"))
    flink.insert(table, [gone, kept])

    flink.delete(table, gone)

    assert engines["Door"].read(table) == flink.read(table) == [kept]
    with pytest.raises(EngineError, match="Compact the table first"):
        engines["DuckDB"].read(table)


def test_pyiceberg_is_stopped_from_bringing_back_a_row_that_flink_deleted(engines):
    table = Table("revived", keyed=True)
    engines["Door"].create(table)
    Steps(engines, "Door", table).insert(3)
    Steps(engines, "Flink", table).delete()

    with pytest.raises(BadRequestError, match="could bring back deleted rows"):
        engines["PyIceberg"].delete(table, table.rows[-1])

    Steps(engines, "Door", table).check_rows()


@pytest.mark.parametrize("table", ["flink", "flink_v3"])
def test_the_door_upserts_by_the_key_that_flink_declared(engines, tables, table):
    Steps(engines, "Door", tables(table)).update()

    Steps(engines, "Flink", tables(table)).check_rows()


@pytest.fixture(scope="module", params=WRITERS)
def typed(engines, request):
    """A table with a value of each type."""
    table = Table(f"types_by_{request.param.lower()}")
    column_types.write(request.param, engines[request.param], table)
    return table


@pytest.mark.parametrize("reader", READERS)
def test_each_finds_the_value_of_each_type(engines, typed, reader):
    assert column_types.finds_row(reader, engines[reader], typed)


@pytest.mark.parametrize("engine", ["PyIceberg", "Trino"])
def test_an_engine_that_cannot_create_v3_leaves_no_table(engines, engine):
    table = Table(f"{engine.lower()}_v3", version=3)

    assert not Steps(engines, engine, table).create()
    assert not engines["PyIceberg"].catalog.table_exists(("default", table.name))


@pytest.mark.parametrize("engine", ENGINES)
def test_it_drops_a_table_that_carbon_can_restore(engines, engine):
    door, steps = engines["Door"], Steps(engines, "Door", Table(f"dropped_by_{engine.lower()}"))
    steps.create()
    steps.insert(2)
    path = door.path(steps.table)

    engines[engine].drop(steps.table)

    assert not engines["PyIceberg"].catalog.table_exists(("default", steps.table.name))
    door.ask(f"{path}/undrop", {})
    steps.check_rows()


@pytest.fixture(scope="module")
def awkward(engines):
    """A table whose name needs quoting in every language, in a nested schema."""
    address, catalog = engines.awkward, engines["PyIceberg"].catalog
    catalog.create_namespace(address.namespace)
    rows = pa.table({"word": ["found"]})
    catalog.create_table((*address.namespace, address.table), rows.schema).append(rows)
    return address


@pytest.mark.parametrize("engine", ENGINES)
def test_its_snippet_reads_a_table_with_an_awkward_name(engines, awkward, engine):
    try:
        assert "found" in engines[engine].connect(awkward)
    finally:
        engines[engine].connect(engines.welcome)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("ability", MARKS, ids=MARKS.get)
def test_it_reads_a_table_with_a_mark_in_its_name(engines, ability, engine):
    table = Table(f"for_{engine.lower()}{MARKS[ability]}2")
    door = Steps(engines, "Door", table)
    door.create()
    door.insert(1)

    Steps(engines, engine, table).check_rows(needs=[ability])


def in_order(rows):
    return sorted(tuple(row.values()) for row in rows)


@pytest.mark.parametrize("engine", ["Spark", "Trino", "DuckDB", "Flink"])
def test_it_creates_a_table_from_a_query_in_a_schema_of_its_own(engines, engine):
    client, name = engines[engine], f"copy_by_{engine.lower()}"
    client.sql(f"CREATE {'DATABASE' if engine == 'Flink' else 'SCHEMA'} carbon.{name}")

    client.sql(f"CREATE TABLE carbon.{name}.{name} AS SELECT id, base FROM {client.schema}.welcome")

    assert in_order(engines["Door"].read(Table(name))) == [(0, "AMS")]


@pytest.mark.parametrize("engine", ["Spark", "Trino", "DuckDB"])
def test_a_create_that_fails_leaves_no_table(engines, engine):
    client = engines[engine]
    query = "SELECT CAST(word AS integer) AS id FROM (VALUES ('1'), ('x')) AS v (word)"

    with pytest.raises(Exception, match="'x'"):
        client.sql(f"CREATE TABLE {client.schema}.failed AS {query}")

    assert not engines["PyIceberg"].catalog.table_exists("default.failed")


@pytest.mark.parametrize("engine", ["Spark", "Trino", "DuckDB"])
def test_it_merges_into_a_table_that_keeps_its_layout(engines, engine):
    door, client, table = engines["Door"], engines[engine], Table(f"merged_by_{engine.lower()}")
    columns = [{"name": "id", "type": "long"}, {"name": "tail", "type": "string"}]
    birth = {"workspace": TENANT, "name": table.name, "columns": columns}
    door.ask("/objects", birth | {"layout": {"row_group_bytes": 64 << 20}})
    door.insert(table, [{"id": 1, "tail": "a"}, {"id": 2, "tail": "b"}])

    client.sql(f"""
        MERGE INTO {client.name(table)} AS t
        USING (SELECT 1 AS id, 'A' AS tail UNION ALL SELECT 3, 'c') AS s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET tail = s.tail
        WHEN NOT MATCHED THEN INSERT (id, tail) VALUES (s.id, s.tail)
    """)

    assert in_order(door.read(table)) == [(1, "A"), (2, "b"), (3, "c")]
    assert engines["PyIceberg"].load(table).properties[ROW_GROUP] == str(64 << 20)


@pytest.mark.parametrize("engine", ENGINES)
def test_it_reads_and_writes_a_table_whose_metadata_is_gzipped(engines, engine):
    table = Table(f"zipped_for_{engine.lower()}")
    engines["PyIceberg"].create(table)
    loaded = engines["PyIceberg"].load(table)
    with loaded.transaction() as change:
        change.set_properties({"write.metadata.compression-codec": "gzip"})
    steps = Steps(engines, engine, table)

    steps.insert(2)

    steps.check_rows()
    assert loaded.refresh().metadata_location.endswith(".gz.metadata.json")


def test_duckdb_changes_tables_several_times_in_one_transaction(engines):
    for name in ("one", "two"):
        engines["DuckDB"].sql(f"CREATE TABLE carbon.default.{name} (id bigint)")

    engines["DuckDB"].sql("""
        BEGIN;
        INSERT INTO carbon.default.one VALUES (1), (2);
        INSERT INTO carbon.default.two VALUES (9);
        DELETE FROM carbon.default.one WHERE id = 1;
        INSERT INTO carbon.default.one VALUES (3);
        COMMIT
    """)

    found = [in_order(engines["Door"].read(Table(name))) for name in ("one", "two")]
    assert found == [[(2,), (3,)], [(9,)]]


@pytest.fixture(scope="module")
def restricted(engines, owner):
    """A table as its reader sees it under a mask and a row filter."""
    door = Steps(engines, "Door", Table("restricted"))
    door.create()
    door.insert(4)
    on = {"workspace": TENANT, "object": door.client.id(door.table)}
    owner.decide(owner, "set-policy", **on, name="no-reg", column="reg", mask="null")
    owner.decide(owner, "set-policy", **on, name="one-base", filter="base = 'AMS'")
    engines["PyIceberg"].connect(engines.welcome)  # It is told only when it connects.
    door.table.rows = [row | {"reg": None} for row in door.table.rows if row["base"] == "AMS"]
    return door.table


@pytest.mark.parametrize("reader", READERS)
def test_under_a_policy_it_reads_what_is_allowed_or_is_told_why_not(engines, restricted, reader):
    Steps(engines, reader, restricted).check_rows(needs=[Ability.PLAN])
