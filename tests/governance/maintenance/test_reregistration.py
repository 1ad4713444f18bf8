"""Between the built-in catalog and the stand-in for Lakekeeper."""

import pytest
from django.utils import timezone

from governance.datasets.drops import drop_object, undrop_object
from governance.datasets.locations import occupant_of
from governance.decisions import approval
from governance.maintenance.kinds.reregister_warehouse import Handover
from governance.models import Binding, Finding, TenantWarehouse
from governance.refusals import Conflict, Invalid
from storage.catalog import TableChange, TableRef, open_catalog_as_admin, open_each_catalog
from storage.catalog.builtin.catalog import BuiltinCatalog
from storage.errors import CatalogUnavailable
from tests.governance.iceberg_rest.engine import FIELDS
from tests.storage.catalog.examples import column, definition, files, set_properties, struct, update
from tests.storage.catalog.upstream.stand_in import standing_in
from tests.support.cleanup import commit
from tests.support.estate import Crash
from tests.support.legacy import census, decide, proposal

KIND, ROWS = "reregister-warehouse", [{"id": 1, "tail": "N1"}, {"id": 2, "tail": "N2"}]


@pytest.fixture
def lakekeeper(estate, settings):
    with standing_in() as server:
        settings.CATALOGS = (server.config(), None)
        yield server


@pytest.fixture
def flights(estate, lakekeeper):
    dataset = estate.create()
    estate.append(dataset, ROWS[:1])
    return dataset


def east(estate):
    return TenantWarehouse.objects.get(workspace=estate.east)


def bound(dataset):
    return Binding.objects.get(dataset=dataset)


def counts(warehouse_name):
    """Its live tables upstream, and in the built-in catalog."""
    return [
        sum(len(list(each.tables(w.id))) for w in each.warehouses() if w.name == warehouse_name)
        for each in open_each_catalog()
    ]


@pytest.mark.slow
def test_a_warehouse_goes_upstream_and_back_and_no_byte_moves(estate, flights, carry_out):
    volume = estate.create("files", kind="volume", shape=None)
    was, before = east(estate), files()

    decision = carry_out(estate, KIND, warehouse=was.warehouse_name)

    assert [each["subject"] for each in decision.preview["changes"]] == [
        was.warehouse_name,
        "flights",
    ]
    assert (files(), counts(was.warehouse_name)) == (before, [1, 0])
    now = east(estate).warehouse_id
    assert bound(flights).warehouse_id == bound(volume).warehouse_id == now != was.warehouse_id
    estate.append(flights, ROWS[1:])
    assert bound(estate.create("later")).warehouse_id == now
    assert census().state == "complete"
    assert {each.kind for each in Finding.objects.filter(state="open")} == {
        "unregistered-warehouse"
    }

    carry_out(estate, decision)

    assert (east(estate).warehouse_id, counts(was.warehouse_name)) == (was.warehouse_id, [0, 2])
    assert sorted(estate.read(flights), key=lambda row: row["id"]) == ROWS


@pytest.mark.slow
def test_a_commit_that_goes_round_carbon_meanwhile_is_kept(estate, lakekeeper, flights, carry_out):
    change = TableChange(bound(flights).ref, [], [set_properties({"late": "yes"})])
    lakekeeper.fail(
        "/register", None, served=1, before=lambda: BuiltinCatalog(None).commit([change])
    )

    carry_out(estate, KIND, warehouse=east(estate).warehouse_name)

    upstream, _ = open_each_catalog()
    assert upstream.load_table(bound(flights).ref).metadata["properties"]["late"] == "yes"


@pytest.mark.slow
@pytest.mark.parametrize("at", [(BuiltinCatalog, "release_table"), (Handover, "_rebind")])
def test_it_goes_on_after_a_crash_and_is_readable_meanwhile(estate, flights, monkeypatch, at):
    def crash(*arguments):
        raise Crash

    name = east(estate).warehouse_name
    decision = decide(estate, KIND, warehouse=name)
    with monkeypatch.context() as patch:
        patch.setattr(*at, crash)
        with pytest.raises(Crash):
            approval.carry_out(decision.id)
    assert estate.read(flights) == ROWS[:1]
    if at[1] == "release_table":
        estate.append(flights, ROWS[1:])
        with pytest.raises(Conflict, match="Two catalogs hold"):
            occupant_of(bound(flights).location)
    rows = estate.read(flights)

    approval.carry_out(decision.id)

    decision.refresh_from_db()
    assert (decision.state, counts(name), estate.read(flights)) == ("applied", [1, 0], rows)
    assert bound(flights).warehouse_id == east(estate).warehouse_id


@pytest.mark.slow
def test_a_table_that_is_refused_or_dropped_stays_until_it_is_proposed_again(
    estate, lakekeeper, flights, carry_out
):
    dropped, was = estate.create("dropped"), east(estate)
    drop_object(dropped.id, purge=False, actor=estate.app)
    lakekeeper.fail("/register", 403)

    failed = carry_out(estate, KIND, warehouse=was.warehouse_name, ends="failed")

    assert "0 of 1 are done" in failed.note
    estate.append(flights, ROWS[1:])
    undrop_object(dropped.id, actor=estate.app)
    assert carry_out(estate, KIND, warehouse=str(was.warehouse_id)).outcome["reregistered"] == 2
    assert (len(estate.read(flights)), counts(was.warehouse_name)) == (2, [2, 0])


@pytest.mark.slow
def test_each_guard_refuses(estate, lakekeeper, flights, refused, settings):
    row, (upstream, _) = east(estate), open_each_catalog()
    settings.CATALOGS = (lakekeeper.config(storage_key=""), None)
    assert [*refused(estate, KIND, warehouse=row.warehouse_name)] == [
        "The other catalog has a warehouse for it"
    ]

    twin = upstream.create_warehouse("twin", row.key_prefix)
    squatter = TableRef(twin.id, bound(flights).ref.namespace, bound(flights).name)
    upstream.create_table(squatter, definition())
    assert [*refused(estate, KIND, warehouse=row.warehouse_name)] == [
        "Every table can be registered"
    ]

    upstream.drop_table(squatter, purge=True)
    decide(estate, KIND, warehouse=row.warehouse_name)
    assert [*refused(estate, KIND, warehouse=row.warehouse_name)] == ["No move is under way"]

    settings.CATALOGS = (None,)
    with pytest.raises(Invalid, match="CARBON_OTHER_CATALOG"):
        proposal(estate, KIND, warehouse=row.warehouse_name)


@pytest.mark.slow
def test_a_table_stays_if_lakekeeper_would_lose_a_part_of_it(estate, flights, refused):
    new = column(3, "blob", "binary", write_default="00")
    commit(
        estate,
        flights,
        update("add-schema", schema=struct(*FIELDS, new, identifier_field_ids=[1])),
        update("set-current-schema", schema_id=-1),
    )
    [[obstacle]] = refused(estate, KIND, warehouse=east(estate).warehouse_name).values()
    assert "would lose the default of the column 'blob'" in obstacle


def test_one_catalog_purges_while_the_other_is_down(estate, lakekeeper, flights):
    builtin, binding = open_each_catalog()[1], bound(flights)
    builtin.drop_table(binding.ref, purge=False, until=timezone.now())
    lakekeeper.fail("/", 503, times=100)

    with pytest.raises(CatalogUnavailable):
        open_catalog_as_admin().purge_expired()

    assert not [file for file in files() if file.startswith(binding.location)]
