from governance.census.planes import Planes
from governance.census.table_files import reachable
from governance.datasets.commits import table_of
from governance.datasets.locations import SOURCES, Claim
from storage.catalog import TableRef, open_catalog_as_admin
from storage.objects import open_store
from storage.tables.table import table_definition
from tests.support.estate import SHAPE


def test_each_kind_of_holder_claims_its_own_location_and_no_neighbour(estate):
    catalog, store = open_catalog_as_admin(), open_store()
    live, volume = estate.create(), estate.create("files", kind="volume", shape=None)
    refs = [TableRef(live.binding.warehouse_id, ("old",), name) for name in "ab"]
    staged = catalog.stage_table(refs[0], table_definition(SHAPE, {}))
    dropped = catalog.create_table(refs[1], table_definition(SHAPE, {}))
    catalog.drop_table(dropped.ref, purge=False)
    SOURCES.append(lambda: [Claim("shelf", store.location("shelf/"))])
    try:
        claims, coverage = Planes().read_claims()
    finally:
        SOURCES.pop()

    for location, kind in {
        live.binding.location: "table",
        volume.binding.location: "volume",
        staged.location: "table",
        dropped.location: "dropped table",
        store.location("shelf"): "shelf",
    }.items():
        assert claims.claimant(f"{location}/a//b").kind == kind
        assert claims.claimant(f"{location}2/a") is None
    assert claims.claimant(live.binding.location).dataset_id == live.id
    assert coverage.covers(open_store().location("anywhere"))


def test_a_table_reaches_the_files_of_every_snapshot_and_nothing_else(estate):
    store, dataset = open_store(), estate.create()
    for number in range(3):
        estate.append(dataset, [{"id": number}])
    table_of(dataset).delete("id = 0", {})
    written = {store.location(each.key) for each in store.list(dataset.binding.location)}
    store.put(f"{dataset.binding.location}/data/stray.parquet", b"")

    hint = f"{dataset.binding.location}/metadata/version-hint.text"
    assert reachable(table_of(dataset).loaded) == written | {hint}
