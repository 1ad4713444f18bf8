"""Censuses, drops and purges behind a real Lakekeeper, or else its stand-in."""

import pytest
from django.utils import timezone

from governance.datasets.drops import drop_object, sweep_drops
from governance.models import Drop, Finding, Installation, TenantWarehouse
from governance.refusals import Conflict
from storage.catalog import TableRef, open_catalog_as_admin
from storage.catalog.upstream import connect
from storage.objects import open_store
from tests.governance.maintenance.test_purge import NOW, fates, wait_out_the_quarantine
from tests.storage.catalog.examples import definition
from tests.storage.catalog.upstream.real import lakekeeper  # noqa: F401
from tests.support.cleanup import finish, put
from tests.support.legacy import census, decide, open_findings

# ruff: noqa: F811

ROWS = [{"id": 1, "tail": "N1"}]


@pytest.fixture
def shared(lakekeeper, estate):
    return open_catalog_as_admin().warehouse(Installation.get().shared_warehouse_id)


def stray(warehouse, name="stray", catalog=None):
    ref = TableRef(warehouse.id, ("old",), name)
    return (catalog or open_catalog_as_admin()).create_table(ref, definition())


def orphans():
    return {name for kind, name in open_findings() if kind == "orphan-object"}


@pytest.mark.slow
def test_orphans_are_purged_inside_a_warehouse_and_nowhere_else(shared, estate, refused):
    estate.append(flights := estate.create(), ROWS)
    inside, outside = put(f"{shared.key_prefix}litter"), put("elsewhere/litter")
    assert census().state == "complete"

    purge = finish(decide(estate, "purge", **NOW))

    assert fates(purge) == {inside: "quarantined"}
    [kept] = [each for each in purge.preview["changes"] if each["action"] == "keep"]
    assert (kept["subject"], "inside an active warehouse" in kept["note"]) == (outside, True)
    census()
    assert refused(estate, "purge", **NOW) == {"There is something to purge": []}
    wait_out_the_quarantine()
    assert finish(decide(estate, "empty-quarantine")).outcome["objects"] == 1
    assert (open_store().exists(outside), estate.read(flights)) == (True, ROWS)


@pytest.mark.slow
def test_views_and_soft_deletes_of_others_are_no_orphans(lakekeeper, shared):
    table = stray(shared)
    views = [TableRef(shared.id, ("old",), name) for name in ("live", "deleted")]
    files = list(map(lakekeeper.create_view, views))
    lakekeeper.drop(views[1], "views")
    lakekeeper.drop(table.ref)

    assert (census().state, orphans()) == ("complete", set())
    assert all(map(open_store().exists, files))


@pytest.mark.slow
def test_nothing_goes_from_a_warehouse_that_is_deactivated_meanwhile(
    lakekeeper, shared, estate, refused
):
    idle = open_catalog_as_admin().create_warehouse("idle", "idle/")
    stray(idle), put("idle/first")
    census()
    finish(decide(estate, "purge", **NOW))
    second = put("idle/second")
    census()
    purge = decide(estate, "purge", **NOW)

    lakekeeper.deactivate(idle.id)

    assert "Nothing was moved" in finish(purge, ends="stale").note
    assert open_store().exists(second)
    assert (census().state, orphans()) == ("complete", set())
    wait_out_the_quarantine()
    assert refused(estate, "empty-quarantine") == {"Their places are still listed": []}


@pytest.mark.slow
def test_an_inactive_warehouse_keeps_its_files_when_another_takes_its_prefix(lakekeeper, shared):
    catalog = open_catalog_as_admin()
    stray(old := catalog.create_warehouse("old", "reused/old/"))
    census()
    lakekeeper.deactivate(old.id)
    catalog.create_warehouse("new", "reused/")
    put("reused/litter")

    assert (census().state, orphans()) == ("complete", {"reused/litter"})


@pytest.mark.slow
def test_so_does_one_that_was_inactive_before_carbon_ever_looked(lakekeeper, shared, estate):
    catalog = open_catalog_as_admin()
    table = stray(old := catalog.create_warehouse("old", "reused/"))
    data, loose = put(f"{table.location}/data/day=1/a.parquet"), put("reused/loose/a")
    lakekeeper.deactivate(old.id)
    later = stray(catalog.create_warehouse("new", "reused/"), "later")
    catalog.drop_table(later.ref, purge=False, until=timezone.now(), keep_files=True)
    catalog.purge_expired()
    census()

    ended = fates(finish(decide(estate, "purge", **NOW)))

    spared = "Its table is older than the warehouse, and may be in an inactive one."
    assert ended == {
        **dict.fromkeys([data, table.metadata_location], spared),
        **dict.fromkeys([loose, later.metadata_location], "quarantined"),
    }


def test_the_tables_of_another_project_under_the_same_prefix_are_no_orphans(lakekeeper, shared):
    other = connect(lakekeeper.config(project=lakekeeper.new_project()))
    stray(other.create_warehouse("staging", f"{shared.key_prefix}staging/"), catalog=other)

    assert (census().state, orphans()) == ("complete", set())


def test_nothing_is_purged_while_warehouses_may_be_hidden(
    lakekeeper, shared, estate, settings, refused
):
    settings.CATALOGS = (lakekeeper.config(admin_login=None),)
    put(f"{shared.key_prefix}litter")
    assert census().state == "complete"

    assert "The catalog's listing is whole" in refused(estate, "purge", **NOW)


@pytest.mark.slow
def test_an_observer_with_only_describe_misses_nothing_but_grants(
    lakekeeper, shared, estate, settings
):
    estate.append(estate.create(), ROWS)
    stray(shared), put(f"{shared.key_prefix}litter")
    TenantWarehouse.objects.filter(workspace=estate.east).update(key_prefix="drifted/")
    census()
    as_administrator = open_findings()
    assert {kind for kind, _ in as_administrator} >= {"orphan-object", "prefix-drift"}
    Finding.objects.update(state="closed")
    for warehouse in open_catalog_as_admin().warehouses():
        open_catalog_as_admin().revoke(warehouse.id, "carbon")
    lakekeeper.assign("project", "describe")
    settings.CATALOGS = (lakekeeper.config(admin_login=None, user=""),)

    observed = census()

    assert open_findings() == as_administrator
    assert {(each["plane"], *each["kinds"]) for each in observed.unknowns} == {
        ("catalog", "ungranted-warehouse")
    }


def test_a_protected_table_is_not_dropped_by_a_decision(lakekeeper, shared, estate, refused):
    table = stray(shared)
    chosen = {"warehouse": shared.name}
    approved = decide(estate, "drop-table", **chosen)
    lakekeeper.protect(table.ref, table.uuid)

    assert "protects the table" in finish(approved, "failed").note
    assert refused(estate, "drop-table", **chosen) == {"None is protected": ["old.stray"]}
    assert open_catalog_as_admin().load_table(table.ref) == table


def test_a_dataset_with_a_protected_table_is_neither_dropped_nor_purged(lakekeeper, estate):
    estate.append(flights := estate.create(), ROWS)
    table = (flights.binding.ref, flights.binding.table_uuid)
    lakekeeper.protect(*table)
    with pytest.raises(Conflict, match="Lift the protection"):
        drop_object(flights.id, purge=True, actor=estate.app)
    assert estate.read(flights) == ROWS

    lakekeeper.protect(*table, protected=False)
    drop = drop_object(flights.id, purge=True, actor=estate.app)
    lakekeeper.protect(*table)
    Drop.objects.update(expires_at=drop.expires_at - Drop.KEPT_FOR)
    sweep_drops()
    assert Drop.objects.exists()
