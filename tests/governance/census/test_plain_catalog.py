"""A census and a survey over Iceberg REST alone, whose warehouses the settings name."""

from dataclasses import replace
from uuid import uuid4

import pytest

from governance.census.standalone import take_census
from governance.models import Finding, TenantWarehouse
from storage.catalog import open_catalog, open_catalog_as_admin
from storage.catalog.upstream import connect
from storage.errors import Unsupported
from tests.storage.catalog.upstream.stand_in import error_model, standing_in
from tests.support.legacy import census, decide


@pytest.fixture
def server(planes, settings):
    with standing_in() as server:
        settings.CATALOGS = (server.config(),)
        yield server


@pytest.fixture
def name_warehouses(server, estate, settings):
    """Turns to the stand-in as to a plain catalog, with its warehouses as `change` has them."""
    estate.append(estate.create("live"), [{"id": 1, "tail": "N1"}])
    warehouses = open_catalog_as_admin().warehouses()

    def name(change=lambda warehouse: warehouse):
        named = tuple(map(change, warehouses))
        settings.CATALOGS = (server.config(kind="rest", warehouses=named),)

    name()
    return name


def misspelt(warehouse):
    return replace(warehouse, name=f"{warehouse.name}-misspelt")


def test_a_survey_asks_nothing_of_a_database(name_warehouses, django_assert_num_queries):
    with django_assert_num_queries(0):
        survey = take_census()

    assert (survey["state"], survey["findings"]) == ("complete", [])
    assert survey["figures"]["storage"][0]["tables"] == 1


@pytest.mark.slow
def test_a_census_finds_where_the_serving_login_is_refused(server, estate, name_warehouses):
    assert (census().state, Finding.objects.count()) == ("complete", 0)

    lakekeeper = connect(server.config(), admin=True)
    lakekeeper.revoke(TenantWarehouse.objects.get(workspace=estate.east).warehouse_id, "carbon")

    assert census().state == "complete"
    assert [(each.kind, each.subject) for each in Finding.objects.all()] == [
        ("ungranted-warehouse", estate.east.slug)
    ]
    with pytest.raises(Unsupported, match="catalog's own tools"):
        decide(estate, "repair-registry", workspace=estate.east.slug)


def test_a_misspelt_warehouse_is_unknown_and_its_files_are_no_orphans(name_warehouses):
    name_warehouses(misspelt)

    taken, survey = census(), take_census()

    assert (taken.state, Finding.objects.count()) == ("partial", 0)
    assert (taken.counts["orphan-object"], survey["counts"]["orphan-object"]) == (None, None)
    assert "-misspelt' does not exist" in taken.unknowns[0]["reason"]
    assert open_catalog().warehouses() == []  # The first login lists what it is granted.


def test_a_warehouse_whose_tables_cannot_be_listed_is_unknown_too(server, name_warehouses):
    server.fail("/namespaces", 404, times=10**6, body=error_model(404, "Not for you"))

    survey = take_census()

    assert (survey["state"], survey["counts"]["orphan-object"]) == ("partial", None)


def test_tables_in_a_warehouse_that_the_settings_no_longer_name_are_not_missing(name_warehouses):
    name_warehouses(lambda warehouse: replace(warehouse, id=uuid4()))

    taken = census()

    assert (taken.state, taken.counts["missing-table"]) == ("partial", None)
    assert not Finding.objects.filter(kind="missing-table").exists()
