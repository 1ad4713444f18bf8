import pytest
from django.db import transaction

from governance.access.grants import revoke
from governance.datasets.drops import sweep_drops, undrop_object
from governance.models import Dataset, Drop, Privilege
from storage.objects import open_store
from tests.governance.iceberg_rest.engine import SIGNED, Engine, age, files, ok, table
from tests.governance.iceberg_rest.views import create_view
from tests.support.estate import refusal, sql
from tests.support.queue import tick


def drop(api, dataset, query=""):
    return api.client.delete(f"/api/v1/objects/{dataset.id}{query}")


def undrop(api, dataset, **body):
    return api.post(f"/objects/{dataset.id}/undrop", body)


def one_of_each(estate, engine):
    native, rows = estate.create("native"), estate.create("rows", storage_backend="postgres")
    for dataset in (native, rows):
        estate.append(dataset, [{"id": 1}])
    volume = estate.create("volume", kind="volume", shape=None)
    open_store().put(f"{volume.binding.location}/a", b"a")
    ok(create_view(engine, "SELECT 1"))
    return native, rows, volume, Dataset.objects.get(name="report")


@pytest.mark.slow
def test_every_kind_is_dropped_softly_undropped_and_purged_at_expiry(estate, engine, queue):
    api, objects = estate.api(), one_of_each(estate, engine)
    bucket = files(open_store().location(""))
    writer = estate.api(Engine.holding(estate, [Privilege.TABLE_WRITE_DATA], estate.east).principal)
    stranger = estate.api(estate.west_app)

    for dataset in objects:
        assert refusal(drop(writer, dataset)) == (403, "forbidden")
        ok(drop(api, dataset, "?purge=true"))
        assert api.get(f"/objects/{dataset.id}").status_code == 404
        assert (
            refusal(drop(api, dataset)) == refusal(undrop(stranger, dataset)) == (404, "not-found")
        )
        assert refusal(undrop(writer, dataset)) == (403, "forbidden")
    sweep_drops()
    assert (ok(api.get("/drops"))["count"], ok(stranger.get("/drops"))["count"]) == (4, 0)
    assert files(open_store().location("")) == bucket
    for dataset in objects:
        assert ok(undrop(api, dataset))["name"] == dataset.name
    assert estate.read(objects[0]) == estate.read(objects[1]) == [{"id": 1, "tail": None}]

    for dataset in objects:
        ok(drop(api, dataset, "?purge=true"))
    age(days=8)
    assert refusal(undrop(api, objects[0])) == (404, "not-found")
    tick()
    assert not files(open_store().location(""))
    assert not sql("SELECT 1 FROM dataset_rows UNION SELECT 1 FROM catalog_table")
    assert not Drop.objects.exists()


def test_a_drop_with_no_purge_parameter_keeps_the_files_past_its_expiry(engine):
    kept, purged = (ok(engine.create(name))["metadata"]["location"] for name in ("kept", "purged"))
    ok(engine.send("DELETE", table("kept")))
    ok(engine.send("DELETE", f"{table('purged')}?purgeRequested=True"))
    assert files(purged)

    age(days=8)
    sweep_drops()

    assert (len(files(kept)), len(files(purged))) == (1, 0)


def test_only_the_one_who_dropped_a_table_may_sign_for_it_and_not_for_long(
    estate, engine, settings
):
    created = ok(engine.create(way=SIGNED))
    dropper = Engine.holding(estate, [Privilege.MANAGE, Privilege.TABLE_WRITE_DATA], estate.east)
    ok(dropper.send("DELETE", table()))
    route = f"/{created['config']['signer.endpoint']}"
    file = created["metadata-location"].replace("s3:/", settings.S3_ENDPOINT)

    def sign(who, uri=file):
        request = {"method": "DELETE", "uri": uri, "region": settings.S3_REGION, "headers": {}}
        return who.send("POST", route, request).status_code

    neighbour = file.replace("/metadata/", "x/metadata/")
    assert (sign(dropper), sign(dropper, neighbour), sign(engine)) == (200, 403, 404)
    assert dropper.send("GET", route.replace("/sign", "/credentials")).status_code == 404
    sql("UPDATE governance_drop SET dropped_at = now() - interval '61 minutes'")
    assert sign(dropper) == 404
    sql("UPDATE governance_drop SET dropped_at = now()")
    revoke(dropper.principal.grants.get(privilege=Privilege.TABLE_WRITE_DATA), actor=estate.owner)
    assert sign(dropper) == 404


def test_undrop_first_looks_for_the_bytes_and_the_name(estate, engine):
    api, (native, rows, volume, view) = estate.api(), one_of_each(estate, engine)
    for dataset in (native, rows, volume, view):
        ok(drop(api, dataset))
    open_store().delete_prefix(f"{native.binding.location}/data")
    open_store().delete_prefix(volume.binding.location)
    sql("DELETE FROM dataset_rows")
    estate.create("report")

    assert {refusal(undrop(api, each)) for each in (native, rows, volume)} == {(409, "bytes-gone")}
    assert refusal(undrop(api, view)) == (409, "name-taken")
    assert ok(undrop(api, view, name="old report"))["name"] == "old report"


def test_an_undrop_cut_short_is_dropped_again_with_its_old_expiry(estate):
    dataset = estate.create()
    ok(drop(estate.api(), dataset))
    before = sql("SELECT state, expires_at, keep_files FROM catalog_table")
    with transaction.atomic():
        undrop_object(dataset.id, actor=estate.app)
        transaction.set_rollback(True)
    assert sql("SELECT state FROM catalog_table") == [("live",)]

    sweep_drops()

    assert sql("SELECT state, expires_at, keep_files FROM catalog_table") == before
