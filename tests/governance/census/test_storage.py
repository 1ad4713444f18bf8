from datetime import timedelta

import pytest
import time_machine
from django.db import connections
from django.utils import timezone

from governance.census import bucket_scan, counters, grouping, parts, usage
from governance.census.changes import diff
from governance.census.checks.bucket import orphan_object
from governance.census.planes import Planes
from governance.datasets.commits import table_of
from governance.datasets.drops import drop_object
from governance.models import Census, Finding, Usage
from governance.refusals import Invalid
from storage.catalog import TableChange, TableRef, open_catalog_as_admin
from storage.objects import open_store
from storage.tables.table import table_definition
from tests.support.estate import SHAPE, refusal, sql
from tests.support.legacy import census, decide, mirror_of, open_findings
from tests.support.planes import minio, s3

ROWS = [{"id": 1, "tail": "a"}, {"id": 2, "tail": "b"}]


@pytest.fixture
def no_grace(monkeypatch):
    """The store refuses requests from a clock that is days ahead of its own."""
    monkeypatch.setattr(bucket_scan, "GRACE", timedelta(seconds=-60))


def put(key, body=b"abc"):
    s3().put_object(Bucket=minio.bucket, Key=key, Body=body)


def key_of(dataset):
    return dataset.binding.location.removeprefix(open_store().location(""))


def filled(estate, name="flights"):
    dataset = estate.create(name)
    estate.append(dataset, ROWS)
    return dataset


def listed():
    contents = s3().list_objects_v2(Bucket=minio.bucket)["Contents"]
    return len(contents), sum(item["Size"] for item in contents)


def totals(taken):
    return taken.figures["storage"]["total_objects"], taken.figures["storage"]["total_bytes"]


@pytest.mark.slow
def test_an_object_put_or_deleted_behind_carbons_back_moves_the_next_census(estate):
    dataset, api = filled(estate), estate.api(estate.viewer)
    first = census()
    strays = ["a b+é%2F&<.txt", "marker/", f"{key_of(dataset)}0", f"{key_of(dataset)}-2/x"]
    for key in strays:
        put(key, b"" if key.endswith("/") else b"abc")

    assert open_findings() == {("orphan-object", key) for key in strays}
    second = Census.objects.measured().first()
    assert totals(second) == listed() == (totals(first)[0] + 4, totals(first)[1] + 9)
    evidence = Finding.objects.get(subject=strays[0]).evidence["bucket"]
    assert (evidence["key"], evidence["size"]) == (strays[0], 3)
    changes = api.get(f"/censuses/{second.id}/changes").json()
    assert {finding["subject"] for finding in changes["opened"]} == set(strays)
    assert changes["counts"] == [{"kind": "orphan-object", "before": 0, "after": 4}]
    assert {c["after"]["name"]: c["growth"]["total_bytes"] for c in changes["storage"]} == {
        "the bucket": 9,
        "east": 6,
        estate.east.registry.key_prefix: 6,
        "no tenant": 3,
        "outside every warehouse": 3,
    }

    open_store().delete(map(open_store().location, strays))
    third = census()

    assert totals(third) == totals(first)
    assert len(diff(second, third).closed) == 4
    unchanged = diff(first, third)
    assert unchanged.opened == unchanged.closed == unchanged.counts == unchanged.storage == []
    with pytest.raises(Invalid):
        diff(third, first)
    assert refusal(api.get(f"/censuses/{first.id}/changes")) == (404, "not-found")
    history = api.get("/storage-history", level="bucket").json()["results"]
    assert [row["orphan_objects"] for row in history] == [0, 4, 0]

    with time_machine.travel(timezone.now() + timedelta(days=3)):
        usage.thin_out()
    assert Usage.objects.filter(level="bucket").latest("id").census == third
    assert diff(second, third).storage is None


def test_a_tables_figures_tell_what_is_scanned_from_what_is_stored(estate):
    dataset = filled(estate)
    estate.append(dataset, [{"id": 3}])
    table_of(dataset).delete("id = 3", {})
    census()

    [row] = estate.api().get("/storage").json()["results"]

    assert (row["name"], row["snapshots"], row["data_objects"]) == ("flights", 3, 2)
    assert (row["scan_files"], row["target_file_bytes"]) == (1, 256 << 20)
    assert row["mean_file_bytes"] == table_of(dataset).size_bytes < row["data_bytes"]
    assert (row["total_objects"], row["data_bytes"] + row["metadata_bytes"]) == listed()
    names = [each.key for each in open_store().list(dataset.binding.location)]
    assert row["manifests"] == sum(n.endswith(".avro") and "snap" not in n for n in names)
    assert estate.api(estate.west_app).get("/storage").json()["count"] == 0


@pytest.mark.slow
def test_a_flood_is_one_finding_with_true_totals_however_it_is_split(estate, monkeypatch):
    for module in (counters, grouping):
        monkeypatch.setattr(module, "MAX_NAMED", 5)
    monkeypatch.setattr(parts, "OBJECTS_IN_A_PART", 3)
    monkeypatch.setattr(parts, "TABLES_IN_A_RANGE", 1)
    for name in "abc":
        filled(estate, name)
    for number in range(12):
        put(f"{'az'[number % 2]}/{number}/junk")

    taken = census()

    assert (taken.state, taken.counts["orphan-object"], totals(taken)) == ("complete", 12, listed())
    assert taken.steps > 6
    assert taken.figures["storage"]["tables"] == 3
    flood = {"prefix": "", "objects": 12, "size": 36}
    assert Finding.objects.get().evidence["bucket"] == flood
    assert [seen.bucket for seen in orphan_object.run(Planes()).results] == [flood]


def test_a_file_is_unreferenced_only_after_the_grace_period(estate, request):
    stray = f"{key_of(filled(estate))}/data/stray.parquet"
    put(stray)
    assert open_findings() == set()

    request.getfixturevalue("no_grace")
    assert open_findings() == {("unreferenced-file", stray)}


def test_a_lost_file_is_missing_and_a_lost_manifest_makes_nothing_unreferenced(estate, no_grace):
    store, data, lists = open_store(), filled(estate, "data"), filled(estate, "lists")
    store.delete_prefix(f"{data.binding.location}/data")
    store.delete(each["manifest-list"] for each in table_of(lists).loaded.metadata["snapshots"])

    assert open_findings() == {("missing-table", "data"), ("missing-table", "lists")}
    [unknown] = Census.objects.get().unknowns
    assert (unknown["subject"], unknown["kinds"]) == ("lists", ["unreferenced-file"])


def test_a_drop_is_unrecoverable_once_any_file_that_it_needs_is_gone(estate):
    catalog = open_catalog_as_admin()
    whole, holed = filled(estate, "whole"), filled(estate, "holed")
    for dataset in (whole, holed):
        catalog.drop_table(dataset.binding.ref, purge=False)
    open_store().delete_prefix(f"{holed.binding.location}/data")
    census()

    assert Finding.objects.get(kind="unrecoverable-drop").subject == "holed"
    assert not Finding.objects.filter(kind="orphan-object")


def test_tables_are_held_against_the_registry_and_the_index(estate):
    catalog, own = open_catalog_as_admin(), estate.east.registry.warehouse_id
    declared = table_of(filled(estate)).loaded.metadata["properties"]
    stray = catalog.create_warehouse("stray", "stray/")
    catalog.create_table(TableRef(stray.id, ("old",), "far"), table_definition(SHAPE, declared))
    bare = catalog.create_table(TableRef(own, ("old",), "bare"), table_definition(SHAPE, {}))
    catalog.stage_table(TableRef(own, ("old",), "staged"), table_definition(SHAPE, {}))
    sql("UPDATE tenant_warehouses SET key_prefix = 'other/' WHERE warehouse_id = %s", own)

    assert open_findings() - {("prefix-drift", "east"), ("unregistered-warehouse", "stray")} == {
        ("misplaced-table", "old.far"),
        ("misplaced-table", "flights"),
        ("unlinked-table", "old.bare"),
        ("undeclared-layout", "old.bare"),
        ("undeclared-retention", "old.bare"),
    }
    facts = Finding.objects.get(kind="unlinked-table").evidence["catalog"]
    named = facts["warehouse_id"], facts["namespace"], facts["name"], facts["uuid"]
    assert named == (str(own), ["old"], "bare", str(bare.uuid))


def test_only_a_lifecycle_rule_that_would_expire_a_live_table_conflicts(estate):
    own = estate.east.registry.key_prefix
    filled(estate)
    rule = {"Status": "Enabled", "Expiration": {"Days": 30}, "Filter": {"Prefix": own[:-3]}}
    rules = [
        rule | {"ID": "harmful"},
        rule | {"ID": "off", "Status": "Disabled"},
        rule | {"ID": "elsewhere", "Filter": {"Prefix": "logs/"}},
        rule | {"ID": "tagged", "Filter": {"Tag": {"Key": "deleted", "Value": "true"}}},
    ]
    s3().put_bucket_lifecycle_configuration(
        Bucket=minio.bucket, LifecycleConfiguration={"Rules": rules}
    )
    try:
        assert open_findings() == {("lifecycle-conflict", "harmful")}
    finally:
        s3().delete_bucket_lifecycle(Bucket=minio.bucket)


def test_a_key_that_may_not_read_lifecycle_rules_bars_no_phase(estate, tap, settings):
    filled(estate)
    settings.S3_ENDPOINT, tap.denied = tap.url, "?lifecycle"

    taken = census()

    assert (taken.state, taken.counts["lifecycle-conflict"]) == ("partial", None)
    assert decide(estate, "set-phase", phase="P1").state == "applied"

    tap.denied = "?list-type"
    assert not census().read_every_plane


@pytest.mark.slow
def test_a_repeated_census_reads_only_the_manifests_that_are_new(estate, tap, settings):
    native = filled(estate)
    mirror_of(estate, ROWS)

    def files_read():
        tap.requests.clear()
        settings.S3_ENDPOINT, direct = tap.url, settings.S3_ENDPOINT
        assert census().state == "complete"
        settings.S3_ENDPOINT = direct
        assert sum("start-after" in path for path in tap.requests) == 1
        return [path for path in tap.requests if path.endswith((".avro", ".parquet"))]

    assert len(files_read()) >= 5
    assert files_read() == []
    estate.append(native, [{"id": 3}])
    assert len(files_read()) == 2

    sql("DELETE FROM dataset_rows WHERE data ->> 'id' = '1'")
    assert open_findings() == {("mirror-mismatch", "mirror")}


@pytest.mark.slow
def test_one_table_that_answers_403_is_one_unknown(estate, tap, settings, no_grace):
    mirrors = [mirror_of(estate, ROWS, name=name) for name in "abc"]
    for mirror in mirrors:
        put(f"{key_of(mirror)}/data/stray")
    census()
    sql("DELETE FROM governance_manifest; DELETE FROM governance_rowcheck")
    for mirror in mirrors[:2]:
        open_store().delete([f"{mirror.binding.location}/data/stray"])
    settings.S3_ENDPOINT, tap.denied = tap.url, key_of(mirrors[1])

    taken = census()

    assert taken.state == "partial"
    assert [(each["subject"], each["plane"]) for each in taken.unknowns] == [("b", "bucket")]
    assert (taken.counts["unreferenced-file"], taken.seen["unreferenced-file"]) == (None, 1)
    states = dict(Finding.objects.values_list("dataset__name", "state"))
    assert states == {"a": "closed", "b": "open", "c": "open"}
    manifests = dict(taken.usage.filter(level="table").values_list("name", "manifests"))
    assert manifests == {"a": 1, "b": None, "c": 1}
    assert totals(taken) == listed()


@pytest.mark.slow
def test_what_happens_between_the_catalog_and_the_listing_is_no_finding(
    estate, tap, settings, no_grace
):
    catalog, store = open_catalog_as_admin(), open_store()
    written, dropped, expired = (filled(estate, name) for name in ("written", "dropped", "expired"))
    estate.append(expired, [{"id": 3}])
    oldest = table_of(expired).loaded.metadata["snapshots"][0]
    done = []

    def meanwhile():
        try:
            filled(estate, "born")
            estate.append(written, [{"id": 3}])
            drop_object(dropped.id, purge=True, actor=estate.app)
            sql("UPDATE catalog_table SET expires_at = now() WHERE state = 'dropped'")
            done.append(catalog.purge_expired())
            removal = {"action": "remove-snapshots", "snapshot-ids": [oldest["snapshot-id"]]}
            catalog.commit([TableChange(expired.binding.ref, [], [removal])])
            store.delete([oldest["manifest-list"]])
            done.append("all")
        finally:
            connections.close_all()

    direct, settings.S3_ENDPOINT = settings.S3_ENDPOINT, tap.url

    def untapped():
        settings.S3_ENDPOINT = direct
        meanwhile()

    tap.before_listing = untapped
    taken = census()

    assert done == [1, "all"]
    assert (taken.state, list(Finding.objects.all())) == ("complete", [])
    assert totals(taken) == listed()
