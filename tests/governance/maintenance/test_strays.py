from datetime import timedelta

import pytest
from django.utils import timezone

from governance.datasets.commits import table_of
from governance.decisions.approval import approve
from governance.gate.layout import Layout, Retention
from governance.models import Dataset, Installation, Phase, Port, TenantWarehouse
from governance.refusals import Invalid, Stale
from storage.catalog import TableChange, TableRef, open_catalog_as_admin
from storage.objects import open_store
from storage.rows.codec import from_records
from storage.tables.data_files import ROW_GROUP, TARGET_FILE
from storage.tables.expiry import SNAPSHOT_AGE
from storage.tables.table import IcebergTable, table_definition
from tests.support.estate import SHAPE, sql
from tests.support.legacy import mirror_of, open_findings, proposal

ROWS = [{"id": 1, "tail": "a"}]
EAST = {"workspace": "east"}


@pytest.fixture
def catalog(estate):
    return open_catalog_as_admin()


@pytest.fixture
def old(catalog):
    return catalog.create_warehouse("old", "test/old/")


@pytest.fixture
def stray(catalog, old):
    def stray(name, warehouse_id=old.id, **properties):
        ref = TableRef(warehouse_id, ("legacy",), name)
        table = IcebergTable(
            catalog, catalog.create_table(ref, table_definition(SHAPE, properties))
        )
        table.append(from_records(ROWS, SHAPE).to_reader(), {})
        return table.loaded

    return stray


def named(name):
    return Dataset.objects.live().with_related().with_seal().get(name=name)


def alter(ref, **update):
    open_catalog_as_admin().commit([TableChange(ref, [], [update])])


@pytest.mark.slow
def test_adopted_tables_are_natives_within_bounds(estate, catalog, stray, carry_out, refused):
    own = estate.east.registry.warehouse_id
    unlinked, misplaced = stray("orders", own), stray("orders")
    stray("fares", **{TARGET_FILE: "1024"})
    Port.objects.create(name="maps")
    both = [unlinked.location, str(misplaced.uuid)]
    clash = {"The names are free": ["orders", "orders"]}
    assert refused(estate, "adopt-table", tables=both, **EAST) == clash

    many = carry_out(estate, "adopt-table", warehouse="old", **EAST)
    one = carry_out(estate, "adopt-table", tables=both[:1], name="old_orders", **EAST)

    assert many.preview["figures"] == {"adopted": 2, "moved": 2, "exposed": 2}
    assert many.preview["harms"][1].startswith("2 pairs will be exposed")
    assert estate.open(named("fares"), "maps").route.exposed
    assert (many.outcome, one.outcome) == ({"adopted": 2, "moved": 2}, {"adopted": 1, "moved": 0})
    for name in ("orders", "fares", "old_orders"):
        dataset = named(name)
        assert (dataset.sealed, dataset.row_count, dataset.birth.actor) == (True, 1, estate.owner)
        assert (dataset.binding.warehouse_id, estate.read(dataset)) == (own, ROWS)
    carry_out(estate, "retire-warehouse", warehouse="old")
    assert {kind for kind, _ in open_findings()} == {"exposed-pair", "undeclared-retention"}
    assert named("orders").binding.table_uuid == misplaced.uuid
    declared = table_of(named("fares")).loaded.metadata["properties"]
    assert declared[TARGET_FILE] == "1024"
    assert declared.keys().isdisjoint([ROW_GROUP, *Retention().properties])
    with pytest.raises(Invalid, match="is the table of old_orders in east"):
        proposal(estate, "adopt-table", tables=both[:1], workspace="west")

    estate.append(named("fares"), [{"id": 2}])
    written = {"None has been written to": ["fares"]}
    assert refused(estate, "disown-table", decision=many.id) == written
    carry_out(estate, one)
    assert not Dataset.objects.live().filter(name="old_orders").exists()
    carry_out(estate, "adopt-table", tables=both[:1], workspace="west")
    assert Dataset.objects.filter(project__workspace=estate.west, name="orders").exists()


def test_a_datasets_table_outside_its_bounds_is_brought_in(sharing, carry_out):
    mirror = mirror_of(sharing, ROWS)
    TenantWarehouse.objects.update(dedicated_storage=True)
    vend = f"/objects/{mirror.id}/credentials", {"privilege": "TABLE_READ_DATA"}
    assert sharing.api().post(*vend).json()["code"] == "out-of-tenant"
    fixed = carry_out(sharing, "adopt-table", tables=[mirror.binding.location], **EAST)
    assert fixed.outcome == {"adopted": 0, "moved": 1}
    assert "/prod/" in sharing.api().post(*vend).json()["prefix"]
    assert not named("mirror").native


def test_adoption_needs_p0_a_sound_warehouse_and_a_table(estate, stray, refused):
    stray("orders")
    for params, why in [({}, "Name some tables"), ({"tables": ["x"]}, "no live table x")]:
        with pytest.raises(Invalid, match=why):
            proposal(estate, "adopt-table", **params, **EAST)
    TenantWarehouse.objects.update(key_prefix="test/stale/")
    Installation.objects.update(phase=Phase.values[0])
    failed = refused(estate, "adopt-table", warehouse="old", **EAST)
    assert list(failed) == ["Phase P0", "The tenant's warehouse is sound"]


@pytest.mark.slow
def test_a_warehouse_that_holds_a_live_or_restorable_table_cannot_be_retired(
    estate, catalog, old, stray, carry_out, refused
):
    table, holds = stray("orders"), "It holds no live or restorable table"
    catalog.grant(old.id, "spark")
    assert refused(estate, "retire-warehouse", warehouse="old") == {holds: ["legacy.orders"]}
    for name in ("lakehouse", estate.east.registry.warehouse_name):
        assert list(refused(estate, "retire-warehouse", warehouse=name)) == ["It is unregistered"]

    early = proposal(estate, "drop-table", warehouse="old")
    alter(table.ref, action="set-properties", updates={"still": "in use"})
    with pytest.raises(Stale):
        approve(early, actor=estate.owner)
    dropped = carry_out(estate, "drop-table", warehouse="old")
    [until] = [each.expires_at for each in catalog.dropped_tables(table.ref.warehouse_id)]
    restorable = {holds: [f"legacy.orders (dropped, until {until:%Y-%m-%d %H:%M} UTC)"]}
    assert refused(estate, "retire-warehouse", warehouse="old") == restorable
    carry_out(estate, dropped)
    assert IcebergTable.open(catalog, table.ref).scan().read_all().to_pylist() == ROWS

    dropped = carry_out(estate, "drop-table", tables=[table.location])
    open_store().delete_prefix(table.location)
    assert list(refused(estate, "undrop-table", decision=dropped.id)) == ["The bytes are there"]
    sql("UPDATE catalog_table SET expires_at = %s", timezone.now() - timedelta(seconds=1))
    expired = ["There is something to restore"]
    assert list(refused(estate, "undrop-table", decision=dropped.id)) == expired
    retired = carry_out(estate, "retire-warehouse", warehouse="old")
    assert old not in catalog.warehouses()

    carry_out(estate, retired)
    [again] = [each for each in catalog.warehouses() if each.name == "old"]
    assert (again.key_prefix, catalog.grantees(again.id)) == ("test/old/", {"spark"})
    taken = {"Its name and prefix are free": ["old"]}
    assert refused(estate, "restore-warehouse", decision=retired.id) == taken


def test_a_datasets_table_is_not_dropped_this_way(estate, refused):
    tables = [estate.create("flights").binding.location]
    assert refused(estate, "drop-table", tables=tables) == {"None is a dataset's": ["flights"]}


def test_a_retention_alone_is_not_guarded_by_the_layout(estate, stray, carry_out):
    stray("bare")

    declared = carry_out(estate, "declare-policy", policies="retention", target_file_mib=64)

    assert declared.guards == []


@pytest.mark.slow
def test_a_policy_fills_only_what_is_lacking(estate, catalog, stray, carry_out, refused):
    native, mirror = estate.create("native"), mirror_of(estate, ROWS)
    refs = [native.binding.ref, mirror.binding.ref, stray("own", **{SNAPSHOT_AGE: "5"}).ref]
    defaults = Layout().properties | Retention().properties
    for ref in refs[:2]:
        alter(ref, action="remove-properties", removals=list(defaults))

    def policies():
        tables = (catalog.load_table(ref).metadata["properties"] for ref in refs)
        return [{name: each[name] for name in each if name in defaults} for each in tables]

    assert list(refused(estate, "declare-policy", target_file_mib=64)) == [
        "A row group fits in a file"
    ]
    declared = carry_out(estate, "declare-policy")

    assert declared.preview["figures"] == {"layout": 3, "retention": 2}
    assert policies() == [defaults, defaults, Layout().properties | {SNAPSHOT_AGE: "5"}]
    assert (named("native").sealed, native.transactions.count()) == (True, 2)
    assert (named("mirror").sealed, mirror.transactions.count()) == (False, 2)
    with pytest.raises(Invalid, match="declares it already"):
        proposal(estate, "declare-policy")

    alter(refs[0], action="set-properties", updates={TARGET_FILE: "999"})
    carry_out(estate, declared)
    assert policies() == [Layout().properties | {TARGET_FILE: "999"}, {}, {SNAPSHOT_AGE: "5"}]
