"""Files that a table names and its readers cannot get, and what is done to such a table."""

import pytest
from django.utils import timezone

from governance.gate.layout import Retention
from governance.maintenance.retention_runs import run_retention
from governance.models import Finding, PurgedObject
from storage.catalog import TableRef, open_catalog_as_admin
from storage.objects import open_store
from storage.rows.codec import from_records
from storage.tables.table import IcebergTable, table_definition
from tests.governance.iceberg_rest.engine import files
from tests.support.cleanup import add_file, finish, loaded, put
from tests.support.estate import SHAPE, source
from tests.support.legacy import census, decide, open_findings, proposal


def test_a_table_with_no_dataset_that_loses_its_only_file_is_missing(estate):
    catalog = open_catalog_as_admin()
    ref = TableRef(estate.east.registry.warehouse_id, ("old",), "bare")
    table = IcebergTable(catalog, catalog.create_table(ref, table_definition(SHAPE, {})))
    table.append(from_records([{"id": 1}], SHAPE).to_reader(), {})
    open_store().delete_prefix(f"{table.loaded.location}/data")

    assert ("missing-table", "old.bare") in open_findings()
    finding = Finding.objects.get(kind="missing-table")
    assert (finding.workspace, finding.evidence["bucket"]["missing_files"]) == (estate.east, 1)


def test_a_file_outside_its_table_is_reported_and_so_is_its_loss(estate):
    dataset, far = estate.create(), put("imports/far.parquet")
    add_file(estate, dataset, far)
    add_file(estate, dataset, "s3://another-bucket/far.parquet")

    def counts():
        assert open_findings() == {("missing-table", "flights")}
        facts = Finding.objects.get().evidence["bucket"]
        return facts["missing_files"], facts["outside_files"]

    assert counts() == (0, 2)
    open_store().delete([far])
    assert counts() == (1, 1)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("spelling", ["data//a", "data/./a", "x/../data/a", "data/%61"])
def test_no_purge_takes_a_file_from_a_damaged_table(estate, spelling):
    dataset = estate.create()
    real = put(f"{dataset.binding.location}/data/a")
    census()
    approved_earlier = decide(estate, "purge", grace_hours=0)
    add_file(estate, dataset, f"{dataset.binding.location}/{spelling}")

    finish(approved_earlier)

    assert open_store().exists(real)
    assert ("missing-table", "flights") in open_findings()
    preview = proposal(estate, "purge", grace_hours=0).preview
    assert (preview["figures"]["objects"], preview["changes"][0]["action"]) == (0, "keep")


@pytest.mark.usefixtures("impatient")
def test_the_quarantine_keeps_the_files_of_a_table_that_is_damaged_since(estate):
    dataset = estate.create()
    put(f"{dataset.binding.location}/data/a")
    census()
    finish(decide(estate, "purge", grace_hours=0))
    add_file(estate, dataset, f"{dataset.binding.location}/data//a")
    PurgedObject.objects.update(kept_until=timezone.now())

    assert finish(decide(estate, "empty-quarantine")).outcome["still_quarantined"] == 1


def test_a_loose_file_that_a_table_spells_otherwise_is_no_orphan(estate):
    dataset = estate.create()
    add_file(estate, dataset, put("imports/a").replace("imports/", "imports//"))
    assert open_findings() == {("missing-table", "flights")}


@pytest.mark.usefixtures("impatient")
def test_retention_keeps_the_history_of_a_table_whose_present_is_damaged(estate):
    dataset = estate.create(retention=Retention(snapshot_days=0, snapshots_kept=1))
    data = f"{dataset.binding.location}/data"
    estate.append(dataset, [{"id": 1}])
    sound = files(data)
    estate.open(dataset).replace(source([{"id": 2}]))
    open_store().delete(files(data) - sound)

    assert list(run_retention().left_alone) == [dataset.binding.location]
    assert (len(loaded(dataset).metadata["snapshots"]), files(data)) == (2, sound)

    estate.open(dataset).replace(source([{"id": 3}]))
    assert run_retention().left_alone == {}
    assert open_findings() == set()
