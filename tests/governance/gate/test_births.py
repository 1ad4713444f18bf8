import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.db import DatabaseError, connections, transaction

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.datasets.commits import table_of
from governance.datasets.tenants import create_catalog, create_schema
from governance.gate import births
from governance.gate.layout import Layout
from governance.gate.new_tables import sweep_new_tables
from governance.models import AuditRecord, Dataset, Installation, ProjectFile, Schema
from governance.refusals import (
    CoordinateRequired,
    CrossWorkspace,
    Forbidden,
    Invalid,
    NameTaken,
    PhaseRequired,
    WarehouseDrift,
)
from storage.catalog import open_catalog_as_admin
from tests.support.estate import everything, sql


def test_a_native_is_born_declared_sealed_bound_and_audited(estate):
    dataset = Dataset.objects.with_oracle().get(id=estate.create().id)

    assert (dataset.storage_backend, dataset.sealed, dataset.caught_up) == ("iceberg", True, True)
    assert dataset.file.name == "flights"
    assert dataset.binding.location.startswith(f"s3://lakehouse/{estate.east.registry.key_prefix}")
    assert "flights" not in dataset.binding.location + dataset.binding.name
    assert AuditRecord.objects.get(action="born").actor == estate.app


def test_a_table_declares_its_layout_and_retention(estate):
    properties = table_of(estate.create()).loaded.metadata["properties"]
    small = table_of(estate.create("small", layout=Layout(2**20))).loaded.metadata["properties"]

    assert properties["write.target-file-size-bytes"] == str(256 * 2**20)
    assert properties["write.parquet.row-group-size-bytes"] == str(128 * 2**20)
    assert properties["history.expire.max-snapshot-age-ms"] == str(7 * 86_400_000)
    assert small["write.target-file-size-bytes"] == str(2**20)


def test_a_postgres_table_without_a_satellite_touches_only_the_index(estate):
    dataset = estate.create(storage_backend="postgres", satellite=False)

    assert dataset.file is None
    assert not dataset.transactions.exists()
    assert everything()["bucket"] == set()


def test_a_tenant_without_dedicated_storage_uses_the_shared_warehouse_despite_drift(estate):
    sql("UPDATE tenant_warehouses SET dedicated_storage = false, key_prefix = 'stale/'")

    assert estate.create().binding.location.startswith("s3://lakehouse/warehouse/")


def test_a_volume_gets_a_prefix_of_its_own(estate):
    volume = estate.create("scans", kind="volume", shape=None)

    assert volume.storage_backend == "s3"
    assert volume.binding.location.endswith(f"{estate.east.registry.key_prefix}volumes/{volume.id}")


def test_from_p4_a_birth_fabricates_no_sync_row(estate):
    Installation.objects.update(phase="P4")

    assert not estate.create().syncs.exists()


def test_before_p0_only_postgres_births_are_allowed(estate):
    Installation.objects.update(phase="before-P0")

    with pytest.raises(PhaseRequired):
        estate.create()
    assert estate.create(storage_backend="postgres")


class TestLineage:
    def test_output_takes_the_lowest_tier_and_the_merged_upstream(self, estate):
        raw = estate.create("raw", tier="silver", storage_backend="postgres")
        gold = estate.create("gold_fleet", storage_backend="postgres")
        sql("UPDATE datasets SET tier = NULL WHERE id = %s", gold.id)

        kept = estate.create("kept", producer="transform", sources=(gold.id,))
        joined = estate.create("gold_joined", producer="join", sources=(kept.id, raw.id))

        assert (kept.tier, joined.tier) == ("gold", "silver")
        assert joined.provenance.sources == (kept.id, raw.id)
        assert set(joined.provenance.upstream) == {kept.id, raw.id, gold.id}
        assert raw.provenance is None

    def test_provenance_falls_back_to_the_satellite(self, estate):
        old, source = estate.create("old"), uuid4()
        metadata = {"provenance": {"producer": "split", "sourceDatasetIds": [str(source)]}}
        ProjectFile.objects.filter(id=old.file_id).update(metadata=metadata)

        new = estate.create("new", producer="transform", sources=(old.id,))

        assert new.provenance.upstream == (old.id, source)

    def test_a_view_takes_its_sources_from_its_sql(self, estate):
        flights = estate.create("gold_flights")
        ops = create_schema(flights.schema.catalog, "ops", actor=estate.app)
        crews = estate.create("Crews", schema=ops.name)
        definition = "WITH f AS (SELECT * FROM gold_flights) FROM f JOIN main.ops.crews USING (id)"

        view = estate.create("crewed", kind="view", shape=None, view_definition=definition)

        assert set(view.provenance.sources) == {flights.id, crews.id}
        assert (view.provenance.producer, view.tier) == ("view", "gold")


def foreign(estate):
    theirs = estate.create("secret_plans", workspace="west", actor=estate.west_app)
    folder = ProjectFile.objects.create(project=theirs.project, name="secret_dir", kind="folder")
    return theirs, folder


@pytest.mark.parametrize(
    "part", ["schema", "both", "catalog", "project", "parent", "source", "workspace"]
)
def test_another_tenants_part_is_cross_workspace_and_leaves_nothing(estate, part):
    theirs, folder = foreign(estate)
    options = {
        "schema": {"schema": str(theirs.schema_id)},
        "both": {"catalog": "main", "schema": str(theirs.schema_id)},
        "catalog": {"catalog": str(theirs.schema.catalog_id)},
        "project": {"project": str(theirs.project_id)},
        "parent": {"parent": folder.id},
        "source": {"producer": "transform", "sources": (theirs.id,)},
        "workspace": {"workspace": "west"},
    }[part]
    before = everything()

    with pytest.raises(CrossWorkspace) as refused:
        estate.create(**options)

    assert "secret" not in refused.value.detail
    assert "west" not in refused.value.detail
    assert everything() == before


def test_holding_both_tenants_does_not_let_lineage_cross(estate):
    theirs, _ = foreign(estate)
    grant(estate.app, ["DESCRIBE"], estate.west, actor=estate.owner)

    with pytest.raises(CrossWorkspace):
        estate.create(producer="transform", sources=(theirs.id,))


def test_a_role_alone_creates_nothing(estate):
    with pytest.raises(Forbidden, match="CREATE"):
        estate.create(actor=estate.owner)


def test_a_source_that_may_not_be_described_is_as_absent_as_an_unknown_one(estate):
    hidden = estate.create()
    own = create_schema(hidden.schema.catalog, "own", actor=estate.app)
    narrow = create_principal("narrow", "service", actor=estate.owner)
    grant(narrow, ["CREATE"], own, actor=estate.owner)

    for source in (hidden.id, uuid4()):
        with pytest.raises(Invalid, match="There is no source"):
            estate.create(schema="own", producer="split", sources=(source,), actor=narrow)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": " padded"}, "no space at either end"),
        ({"name": "a\nb"}, "control character"),
        ({"name": "x" * 256}, "1 to 255"),
        ({"shape": None}, "needs columns"),
        ({"storage_backend": "supabase_storage"}, "iceberg or postgres"),
        ({"kind": "volume"}, "no columns"),
        ({"kind": "view", "shape": None}, "needs a definition"),
        ({"kind": "view", "shape": None, "view_definition": "FROM nowhere"}, "reads nowhere"),
        ({"producer": "join"}, "must name its sources"),
        ({"schema": "nope"}, "no schema 'nope'"),
    ],
)
def test_a_birth_that_makes_no_sense_names_its_cause(estate, options, cause):
    with pytest.raises(Invalid, match=cause):
        estate.create(**options)


def test_with_no_default_the_coordinate_is_required(estate):
    create_catalog(estate.east, "other", actor=estate.app)
    with pytest.raises(CoordinateRequired):
        estate.create(catalog="other")

    Schema.objects.update(is_default=False)
    with pytest.raises(CoordinateRequired):
        estate.create()
    assert estate.create(catalog="main", schema="default")


@pytest.mark.parametrize("kind", [{}, {"kind": "volume", "shape": None}])
@pytest.mark.parametrize("drift", ["prefix", "grant", "warehouse"])
def test_a_drifted_tenant_is_refused_with_the_drift_as_cause(estate, drift, kind):
    if drift == "prefix":
        sql("UPDATE tenant_warehouses SET key_prefix = 'test/stale/'")
    elif drift == "grant":
        open_catalog_as_admin().revoke(estate.east.registry.warehouse_id, "carbon")
    else:
        sql("UPDATE tenant_warehouses SET warehouse_id = gen_random_uuid()")
    cause = {"prefix": "test/stale/", "grant": "no grant", "warehouse": "no such warehouse"}[drift]
    before = everything()

    with pytest.raises(WarehouseDrift, match=cause):
        estate.create(**kind)

    assert everything() == before


def test_names_that_differ_only_in_case_are_one_name(estate):
    estate.create("Flights")

    with pytest.raises(NameTaken):
        estate.create("FLIGHTS", storage_backend="postgres")


def test_twenty_concurrent_births_of_one_name_give_one_object(estate):
    def attempt(_):
        try:
            return estate.create()
        except NameTaken:
            return None
        finally:
            connections.close_all()

    with ThreadPoolExecutor(20) as threads:
        born = [each for each in threads.map(attempt, range(20)) if each]

    after = everything()
    assert len(born) == Dataset.objects.count() == 1
    assert (after["catalog"], len(after["bucket"])) == ([(1,)], 1)


def test_an_index_that_refuses_the_row_leaves_no_table(estate):
    before = everything()
    sql("ALTER TABLE datasets ADD CONSTRAINT no_flights CHECK (name <> 'flights')")
    try:
        with pytest.raises(DatabaseError):
            estate.create()
    finally:
        sql("ALTER TABLE datasets DROP CONSTRAINT no_flights")

    assert everything() == before


def test_a_crash_between_catalog_and_index_is_invisible_and_swept(estate):
    def crash():
        births._insert = lambda *_: os._exit(9)
        estate.create()

    before = everything()
    for connection in connections.all():
        connection.close()
        connection.close_pool()
    process = multiprocessing.get_context("fork").Process(target=crash)
    process.start()
    process.join()

    assert process.exitcode == 9
    assert not Dataset.objects.exists()
    assert everything()["bucket"] != set()
    sweep_new_tables()
    assert everything() == before
    assert estate.create()


def test_a_rolled_back_birth_is_swept_but_one_in_flight_is_not(estate):
    def sweep_elsewhere():
        sweep_new_tables()
        connections.close_all()

    before = everything()
    with transaction.atomic(), ThreadPoolExecutor(1) as elsewhere:
        dataset = estate.create()
        elsewhere.submit(sweep_elsewhere).result()
        assert table_of(dataset).row_count == 0
        transaction.set_rollback(True)

    sweep_new_tables()
    assert everything() == before


def test_a_birth_goes_through_views_that_rename_the_owners_tables(estate):
    columns = "id, project_id, file_id, schema_id, kind, tier, schema, view_definition, metadata"
    with transaction.atomic():
        sql("ALTER TABLE public.datasets RENAME TO conjuntos")
        sql("ALTER TABLE conjuntos RENAME name TO nombre")
        sql("ALTER TABLE conjuntos RENAME storage_backend TO sustrato")
        sql("ALTER TABLE conjuntos ADD region text NOT NULL DEFAULT 'eu'")
        sql(
            f"CREATE VIEW carbon.datasets AS SELECT {columns}, row_count, size_bytes, status,"
            " created_at, nombre AS name, sustrato AS storage_backend FROM conjuntos"
        )

        dataset = estate.create()
        estate.append(dataset, [{"id": 1}])

        theirs = sql("SELECT nombre, sustrato, region, row_count FROM conjuntos")
        assert theirs == [("flights", "iceberg", "eu", 1)]
        transaction.set_rollback(True)
