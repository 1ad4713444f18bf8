"""Each thing that Carbon does to a table, behind a real Lakekeeper or else its stand-in."""

from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pytest
import time_machine
from django.utils import timezone
from pyiceberg.table import StaticTable

from governance.datasets.drops import drop_object
from governance.gate.layout import Retention
from governance.maintenance import retention_runs
from governance.models import Dataset, Privilege
from storage.catalog import open_catalog_as_admin
from storage.catalog.upstream import connect as connect_upstream
from storage.objects import open_store
from storage.rows.codec import to_records
from storage.tables.erasure import rewriting
from tests.governance.describing.calls import change, change_column, named, new_schema, run
from tests.governance.iceberg_rest.conftest import engine, uri  # noqa: F401
from tests.governance.iceberg_rest.engine import Engine, files
from tests.governance.iceberg_rest.test_policies import ROWS as BOUND_ROWS
from tests.governance.iceberg_rest.test_policies import SEEN, bind
from tests.governance.iceberg_rest.test_scan_planning import connect
from tests.governance.maintenance.test_behind_lakekeeper import stray
from tests.governance.maintenance.test_erasure import (
    EARLIER,
    KEPT,
    SECRET,
    as_stock_reads,
    by_id,
    erase,
    write_history,
)
from tests.governance.maintenance.test_retention import is_tidy
from tests.governance.policies.people import query, seen
from tests.storage.catalog.examples import statistics
from tests.storage.catalog.upstream.real import lakekeeper  # noqa: F401
from tests.support.cleanup import commit, history, loaded, put, set_ref
from tests.support.compaction import compact, delete_by_position, stock_rows
from tests.support.estate import source
from tests.support.history import current, now
from tests.support.legacy import census, decide, open_findings, undo
from tests.support.traces import traces

# ruff: noqa: F811

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("lakekeeper")]


def rows(*ids):
    return [{"id": each, "tail": f"N{each}"} for each in ids]


def appended(estate, *ids, **options):
    """A table with one file for each row."""
    dataset = estate.create(**options)
    for each in ids:
        estate.append(dataset, rows(each))
    return dataset


def test_scans_are_planned_on_the_server(estate, engine, uri):
    dataset = appended(estate, 1, 2, 3)
    earlier = int(current(dataset))
    delete_by_position(estate, dataset, {3})

    served = connect(uri, engine, **{"scan-planning-mode": "server"}).load_table("default.flights")

    assert len(list(served.scan("id = 2").plan_files())) == 1
    assert by_id(served.scan().to_arrow().to_pylist()) == rows(1, 2)
    assert by_id(served.scan(snapshot_id=earlier).to_arrow().to_pylist()) == rows(1, 2, 3)


def test_a_policy_binds_the_door_sql_and_stock_pyiceberg(estate, engine, uri):
    estate.append(dataset := estate.create(), BOUND_ROWS)
    bind(estate, dataset)
    bound = Engine.holding(estate, Privilege, estate.east)
    with connect(uri, engine).load_table("default.flights").update_schema() as evolving:
        evolving.rename_column("tail", "plane")
    masked = [{"id": row["id"], "plane": row["tail"]} for row in SEEN]

    assert seen(bound.principal, dataset) == masked
    answer = query(estate, bound.principal, "FROM flights ORDER BY id").json()
    assert answer["rows"] == [list(row.values()) for row in masked]
    assert connect(uri, bound).load_table("default.flights").scan().to_arrow().to_pylist() == masked


def test_descriptions_stay_in_step_and_survive_a_move(lakekeeper, estate, engine, uri):
    dataset, api = appended(estate, 1, description="At birth"), estate.api()
    assert lakekeeper.metadata(dataset.binding.ref)["properties"]["comment"] == "At birth"
    change(api, dataset, description=None, tags=["pii"])
    for doc in ("Registration", "Matrícula", "Registration"):  # The last is a schema that it had.
        change_column(api, dataset, "tail", description=doc)
    table = connect(uri, engine).load_table("default.flights")
    assert table.schema().find_field("tail").doc == "Registration"
    assert "comment" not in table.properties
    with table.transaction() as both:
        both.set_properties(comment="From an engine")
        both.update_schema().update_column("id", doc="Key").commit()
    new_schema(api, "archive")

    change(api, dataset, name="Legs", schema="archive")
    connect(uri, engine).rename_table("archive.Legs", "default.old")

    shown = named(api, "old")
    assert (shown["description"], shown["tags"]) == ("From an engine", ["pii"])
    assert [each["description"] for each in shown["columns"]] == ["Key", "Registration"]
    assert run(api, "FROM old")["rows"] == [[1, "N1"]]
    assert (census().state, open_findings()) == ("complete", set())


def test_time_travel_follows_a_rollback_and_its_undo(estate):
    dataset = appended(estate, 1)
    first, times = current(dataset), [now()]
    estate.append(dataset, rows(2))
    times.append(now())
    decision = decide(estate, "rollback", object=dataset.id, snapshot=first)
    times.append(now())
    undo(estate, decision)
    times.append(now())

    then = [to_records(estate.open(dataset).at(as_of=at).read().rows) for at in times]

    assert then == [rows(1), rows(1, 2)] * 2
    for clause in (f"AT (VERSION => {first})", f"TIMESTAMP AS OF '{times[2]}'"):
        assert run(estate.api(), f"SELECT id FROM flights {clause}")["rows"] == [[1]]


@pytest.mark.usefixtures("impatient")
def test_snapshots_expire_with_their_refs_statistics_and_files(estate):
    dataset, ids = estate.create(retention=Retention(snapshot_days=0, snapshots_kept=1)), []
    for number in range(3):
        estate.open(dataset).replace(source(rows(number)))
        ids.append(int(current(dataset)))
    file = statistics(ids[1], put(f"{dataset.binding.location}/metadata/a.stats"))
    measure = {"action": "set-statistics", "snapshot-id": ids[1], "statistics": file}
    old = set_ref("old", ids[1], **{"max-ref-age-ms": 1})
    commit(estate, dataset, set_ref("v1", ids[0]), old, measure)

    figures = retention_runs.run_retention().figures

    assert (figures["snapshots_expired"], figures["refs_expired"]) == (1, 1)
    table = loaded(dataset)
    assert (sorted(history(table)), set(table.metadata["refs"])) == ([[0], [2]], {"main", "v1"})
    stored = StaticTable.from_metadata(table.metadata_location, open_store().file_io_properties())
    assert (stored.metadata.statistics, table.metadata["statistics"]) == ([], [])
    assert is_tidy(dataset)


def test_old_metadata_files_go_as_they_leave_the_log(estate):
    dataset = estate.create()
    short = {"write.metadata.previous-versions-max": "2"}
    commit(estate, dataset, {"action": "set-properties", "updates": short})
    for number in range(4):
        estate.append(dataset, rows(number))

    assert sum(each.endswith(".json") for each in files(dataset.binding.location)) == 3
    assert (census().state, open_findings()) == ("complete", set())


@pytest.mark.parametrize("born_as", [2, 3])
def test_a_table_of_format_3_is_written_compacted_and_erased(estate, engine, born_as):
    engine.create(properties={"format-version": str(born_as)})
    estate.append(dataset := Dataset.objects.get(name="flights"), KEPT)
    commit(estate, dataset, {"action": "upgrade-format-version", "format-version": 3})
    estate.append(dataset, [{"id": 2, "tail": SECRET}, *rows(4)])
    estate.open(dataset).delete(where="id = 4")

    assert compact(estate, dataset).after["data_files"] == 1
    erase(estate, dataset)

    assert by_id(estate.read(dataset)) == by_id(stock_rows(dataset)) == KEPT
    metadata = loaded(dataset).metadata
    ends = [s["first-row-id"] + s["added-rows"] for s in metadata["snapshots"] if "added-rows" in s]
    assert (metadata["next-row-id"], traces(SECRET)) == (max(ends), set())


def test_an_erasure_that_takes_minutes_for_each_ref_is_accepted(estate, monkeypatch):
    dataset = write_history(estate, estate.create())
    commit(estate, dataset, *(set_ref(name, int(current(dataset))) for name in ("audit", "v1")))
    estate.append(dataset, rows(4))
    plan = rewriting.plan

    def slowly(*args):
        clock.shift(timedelta(minutes=2))
        return plan(*args)

    monkeypatch.setattr(rewriting, "plan", slowly)
    with time_machine.travel(timezone.now()) as clock:
        erase(estate, dataset)

    assert as_stock_reads(dataset) == {"audit": KEPT, "v1": KEPT, "main": KEPT + rows(4)}
    assert traces(SECRET, EARLIER) == set()


@pytest.mark.parametrize("since", ["moved", "dropped"])
def test_lakekeeper_keeps_no_erased_value_in_a_summary(
    lakekeeper, sharing, engine, uri, carry_out, since
):
    summaries = {"write.summary.partition-limit": "9"}
    schema = pa.schema({"id": pa.int64(), "tail": pa.string()})
    table = connect(uri, engine).create_table("default.flights", schema, properties=summaries)
    table.update_spec().add_identity("tail").commit()
    table.append(pa.Table.from_pylist([*KEPT, {"id": 2, "tail": SECRET}], schema))
    dataset = Dataset.objects.get(name="flights")
    if since == "moved":
        carry_out(sharing, "relocate-tenant", workspace="east")
    else:
        drop_object(dataset.id, purge=False, actor=sharing.app)
    assert SECRET in str(lakekeeper.every_table())

    erase(sharing, dataset)

    assert (SECRET in str(lakekeeper.every_table()), traces(SECRET)) == (False, set())


@pytest.fixture
def east(estate, settings):
    """The warehouse of a tenant that has one table, and can be deleted without a wait."""
    settings.TENANT_DELETION_WAIT = timedelta(0)
    appended(estate, 1)
    return open_catalog_as_admin().warehouse(estate.east.registry.warehouse_id)


def test_a_tenant_is_deleted_with_what_lakekeeper_had_soft_deleted(
    lakekeeper, estate, east, carry_out
):
    lakekeeper.drop(stray(east).ref)

    carry_out(estate, "delete-tenant", workspace="east")

    assert east not in open_catalog_as_admin().warehouses()
    assert (files(open_store().location(east.key_prefix)), open_findings()) == (set(), set())


def test_a_tenant_is_not_deleted_with_what_only_lakekeeper_knows_in_its_storage(
    lakekeeper, estate, east, refused
):
    other = connect_upstream(lakekeeper.config(project=lakekeeper.new_project()))
    stray(other.create_warehouse("staging", f"{east.key_prefix}staging/"), catalog=other)
    lakekeeper.create_view(replace(stray(east).ref, name="report"))
    lakekeeper.manage("POST", f"warehouse/{east.id}/protection", {"protected": True})

    assert refused(estate, "delete-tenant", workspace="east") == {
        "It takes nothing of another's": ["unlisted warehouse staging", "view old.report"],
        "None is protected": [f"the warehouse {east.name}"],
    }


def test_a_tenant_that_has_just_moved_leaves_no_table_behind(
    lakekeeper, sharing, settings, carry_out
):
    settings.TENANT_DELETION_WAIT = timedelta(0)
    appended(sharing, 1)
    carry_out(sharing, "relocate-tenant", workspace="east")

    carry_out(sharing, "delete-tenant", workspace="east")

    assert lakekeeper.every_table() == []
