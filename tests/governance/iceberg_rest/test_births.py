"""Staged create and register."""

import gzip

import orjson
import pytest
from django.db import transaction

from governance.access.grants import grant
from governance.datasets.drops import sweep_drops
from governance.gate.new_tables import sweep_new_tables
from governance.gate.staging import sweep_staged
from governance.models import Birth, Dataset, Drop, Privilege, StagedTable, TenantWarehouse
from storage.objects import open_store
from tests.governance.iceberg_rest.engine import (
    Engine,
    age,
    appending,
    error,
    files,
    holder,
    ok,
    set_property,
    table,
)
from tests.support.estate import everything, sql


def tick_after(**delay):
    age(**delay)
    for sweep in (sweep_new_tables, sweep_staged, sweep_drops):
        sweep()


def plant(metadata, location, *, at=None, **changes):
    """A metadata file that somebody else wrote."""
    file = f"{at or location}/metadata/00007-x.gz.metadata.json"
    document = metadata | {"location": location, "properties": {}} | changes
    open_store().put(file, gzip.compress(orjson.dumps(document)))
    return file


def beside(metadata, name):
    return f"{metadata['location'].rpartition('/')[0]}/{name}"


def test_a_staged_table_is_writable_at_once_and_born_only_by_its_commit(estate, engine):
    neighbour = ok(engine.create("neighbour"))
    staged = engine.stage(location=neighbour["metadata"]["location"])
    location = staged["metadata"]["location"]
    open_store().put(f"{location}/data/a", b"a")

    assert holder(staged).can(f"{location}/data/a") == {"read", "list", "write", "delete"}
    assert holder(staged).can(neighbour["metadata-location"]) == set()
    assert "metadata-location" not in staged
    assert engine.send("HEAD", table()).status_code == 404
    assert (engine.names(), Dataset.objects.count()) == (["neighbour"], 1)
    ok(engine.send("GET", f"{table()}/credentials"))
    colleague = Engine.holding(estate, Privilege, estate.east)
    assert error(colleague.send("GET", f"{table()}/credentials")) == (404, "NoSuchTable")
    assert error(colleague.commit_staged(staged)) == (400, "BadRequest")
    assert error(engine.commit_staged(staged, {"action": "nonsense"})) == (400, "BadRequest")

    born = ok(engine.commit_staged(staged, *appending(staged["metadata"], 4)[1]))

    assert "write.target-file-size-bytes" in born["metadata"]["properties"]
    assert files(location) == {f"{location}/data/a", born["metadata-location"]}
    dataset = Dataset.objects.with_seal().get(name="flights")
    assert (dataset.sealed, dataset.row_count, dataset.birth.actor) == (True, 4, estate.app)
    ok(engine.send("GET", f"/{staged['config']['client.refresh-credentials-endpoint']}"))
    assert error(engine.commit_staged(staged)) == (409, "CommitFailed")


def test_an_abandoned_staged_table_is_swept_with_its_files(engine):
    location = engine.stage()["metadata"]["location"]
    open_store().put(f"{location}/data/a", b"a")
    tick_after(hours=1)
    assert files(location)

    tick_after(hours=25)

    assert not files(location)
    assert not StagedTable.objects.exists()
    assert sql("SELECT count(*) FROM catalog_table") == [(0,)]


def test_a_creator_who_may_not_write_gets_no_credential_and_commits_no_data(estate):
    creator = Engine.holding(estate, [Privilege.CREATE], estate.east)
    staged = creator.stage()
    assert "storage-credentials" not in staged
    data = appending(staged["metadata"])[1]
    assert error(creator.commit_staged(staged, *data)) == (403, "Forbidden")
    ok(creator.commit_staged(staged))


def test_register_is_a_birth_that_declares_what_the_file_does_not(engine):
    metadata = ok(engine.create())["metadata"]
    file = plant(metadata, beside(metadata, "imported"), unknown={"kept": 1})

    adopted = ok(engine.register(file))

    assert adopted["metadata"]["unknown"] == {"kept": 1}
    assert "write.target-file-size-bytes" in adopted["metadata"]["properties"]
    assert Birth.objects.filter(dataset__name="adopted").exists()
    ok(engine.commit(set_property("x"), name="adopted"))
    assert error(engine.register(file)) == (409, "AlreadyExists")
    assert ok(engine.register(file, overwrite=True))["metadata-location"] == file
    foreign = plant(metadata, beside(metadata, "other"))
    assert error(engine.register(foreign, overwrite=True)) == (400, "BadRequest")


@pytest.mark.slow
def test_register_adopts_nothing_that_is_not_the_tenants_to_take(estate, engine):
    west = Engine(estate, estate.west_app, estate.west)
    dedicated = ok(west.create("dedicated"))
    TenantWarehouse.objects.update(dedicated_storage=False)
    live, dropped, expired = (ok(west.create(name)) for name in ("live", "dropped", "expired"))
    ok(west.send("DELETE", table("expired")))
    tick_after(days=8)
    ok(west.send("DELETE", table("dropped")))
    staged = west.stage()["metadata"]["location"]
    volume = estate.create("v", kind="volume", shape=None).binding.location
    metadata = live["metadata"]
    free, shared = beside(metadata, "free"), metadata["location"].rpartition("/")[0]
    ok(west.register(plant(metadata, f"{shared}/outer/inner")))
    snapshot = appending(metadata)[1][0]["snapshot"]
    log = [{"timestamp-ms": 1, "metadata-file": live["metadata-location"]}]
    taken, outside, bad = (403, "LocationTaken"), (403, "OutOfTenant"), (400, "BadRequest")
    cases = [
        (dedicated["metadata-location"], outside),
        (f"{dedicated['metadata']['location']}/absent.json", outside),
        ("s3://another-bucket/warehouse/t/m.json", outside),
        (plant(metadata, shared, at=f"{free}0"), outside),
        *((each["metadata-location"], taken) for each in (live, dropped, expired)),
        (f"{metadata['location']}/absent.json", taken),
        (f"{staged}/m.json", taken),
        (f"{volume}/m.json", taken),
        (f"{shared}/volumes/future/m.json", taken),
        (plant(metadata, f"{shared}/outer"), taken),
        (plant(metadata, metadata["location"], at=f"{free}1"), taken),
        (plant(metadata, f"{free}2", at=f"{free}3"), bad),
        (plant(metadata, f"{free}4", snapshots=[snapshot]), bad),
        (plant(metadata, f"{free}5", properties={"write.data.path": staged}), bad),
        (plant(metadata, f"{free}6", **{"metadata-log": log}), bad),
        (plant(metadata, f"{free}7", refs={"main": 3}), bad),
        (plant(metadata, f"{free} 8"), bad),
        (f"{free}/absent.json", bad),
        (f"{free}/../x.json", bad),
        ("file:///tmp/m.json", bad),
    ]
    before = everything()

    assert [(file, error(engine.register(file))) for file, _ in cases] == cases
    assert everything() == before


def test_registering_a_dropped_table_cancels_its_expiry(estate, engine):
    file = ok(engine.create())["metadata-location"]
    ok(engine.send("DELETE", f"{table()}?purgeRequested=true"))
    creator = Engine.holding(estate, [Privilege.CREATE, Privilege.TABLE_READ_DATA], estate.east)
    assert error(creator.register(file)) == (403, "LocationTaken")
    grant(creator.principal, [Privilege.MANAGE], estate.east, actor=estate.owner)

    assert ok(creator.register(file))["metadata-location"] == file

    assert not Drop.objects.exists()
    tick_after(days=8)
    assert open_store().exists(file)
    ok(engine.commit(set_property("x"), name="adopted"))


@pytest.mark.parametrize("was_dropped", [True, False])
def test_a_register_cut_short_keeps_the_files_and_can_be_repeated(engine, was_dropped):
    created = ok(engine.create())
    file = plant(created["metadata"], beside(created["metadata"], "imported"))
    ok(engine.send("DELETE", table()))
    file = created["metadata-location"] if was_dropped else file
    with transaction.atomic():
        ok(engine.register(file))
        transaction.set_rollback(True)

    tick_after(seconds=5)

    assert sql("SELECT state FROM catalog_table") == [("dropped",)]
    ok(engine.register(file))


def test_metrics_of_a_staged_table_are_taken_from_its_creator_alone(estate, engine):
    engine.stage()
    report = ("POST", "namespaces/default/tables/flights/metrics", {"report-type": "commit-report"})
    assert engine.send(*report).status_code == 204
    assert error(Engine(estate, estate.viewer).send(*report)) == (404, "NoSuchTable")
