from uuid import uuid4

import pytest
from django.conf import settings

from governance.decisions.approval import approve
from governance.models import Finding, Installation, TenantWarehouse
from governance.refusals import Invalid, Stale, WarehouseDrift
from storage.catalog import open_catalog_as_admin
from tests.governance.decisions.scenarios import stray
from tests.support.legacy import census, decide, proposal

EAST = {"workspace": "east"}


def registry(**changes):
    row = TenantWarehouse.objects.filter(workspace__slug="east")
    if changes:
        row.update(**changes)
    return row.get()


@pytest.mark.slow
def test_a_repair_takes_the_catalogs_prefix_and_can_be_undone(estate, carry_out, refused):
    catalog, sound = open_catalog_as_admin(), registry()
    with pytest.raises(Invalid, match="agrees with the catalog already"):
        proposal(estate, "repair-registry", **EAST)
    with pytest.raises(Invalid, match="no tenant 'north'"):
        proposal(estate, "repair-registry", workspace="north")
    registry(key_prefix="test/old/")
    early = proposal(estate, "repair-registry", **EAST)
    catalog.revoke(sound.warehouse_id, settings.CATALOG_IDENTITY)
    with pytest.raises(Stale, match="The grant was not missing, and is now missing"):
        approve(early, actor=estate.owner)
    assert list(refused(estate, "relocate-tenant", **EAST)) == [
        "No prefix drift",
        "No missing grant",
    ]

    repair = carry_out(estate, "repair-registry", **EAST)
    assert [each["action"] for each in repair.preview["changes"]] == ["repair", "grant"]
    assert registry().key_prefix == sound.key_prefix

    restore = carry_out(estate, repair)
    assert (registry().key_prefix, catalog.grantees(sound.warehouse_id)) == ("test/old/", set())
    with pytest.raises(WarehouseDrift):
        estate.create()

    repair = carry_out(estate, restore)
    estate.create("flights")
    denied = {"Nothing would be denied": ["flights"]}
    assert refused(estate, "restore-registry", decision=repair.id) == denied
    registry(key_prefix="prod/")
    assert refused(estate, "share-storage", **EAST) == denied


def test_a_repair_never_widens_or_cuts_off_a_tenant(estate, refused):
    estate.create("flights")
    west = TenantWarehouse.objects.get(workspace=estate.west)
    registry(warehouse_id=west.warehouse_id)
    assert refused(estate, "repair-registry", **EAST) == {
        "The warehouse is this tenant's alone": ["the registry row of west"],
        "Nothing would be denied": ["flights"],
    }
    registry(warehouse_id=Installation.get().shared_warehouse_id)
    assert ["the shared warehouse"] in refused(estate, "repair-registry", **EAST).values()


def test_a_warehouse_that_the_catalog_has_lost_is_made_again(estate, carry_out):
    sound = registry()
    registry(warehouse_id=uuid4())
    carry_out(estate, "repair-registry", **EAST)
    assert registry().warehouse_id == sound.warehouse_id

    open_catalog_as_admin().delete_warehouse(sound.warehouse_id)
    carry_out(estate, "repair-registry", **EAST)
    assert sound.key_prefix in estate.create().binding.location


@pytest.mark.slow
def test_tables_under_the_old_prefix_are_still_the_tenants_after_a_repair(estate):
    stray("orders", open_catalog_as_admin().create_warehouse("old", "test/old/").id)
    registry(key_prefix="test/old/")

    decide(estate, "repair-registry", **EAST)
    census()

    assert Finding.objects.get(kind="misplaced-table").workspace == estate.east
