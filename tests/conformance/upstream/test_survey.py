"""`carbon survey` on Apache Iceberg's RESTCatalogServer, with tables that PyIceberg wrote."""

import json
import os
import re
import subprocess

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog

from storage.objects import open_store
from storage.tables.data_files import TARGET_FILE
from storage.tables.expiry import SNAPSHOTS_KEPT
from tests.support.planes import s3
from tests.support.servers import minio, without_settings
from tests.support.stack import CARBON

pytestmark = pytest.mark.timeout(600)

ROWS = pa.table({"id": [1, 2, 3]})
ORPHAN = "iceberg/nobodys/\x1b[2Jfile"  # Printed raw, it would clear the terminal.
DECLARED = {TARGET_FILE: "1048576", SNAPSHOTS_KEPT: "5"}


@pytest.fixture
def table(outside):
    catalog = RestCatalog("outside", uri=outside, **open_store().file_io_properties())
    catalog.create_namespace("sales")

    def create(name, properties=DECLARED):
        made = catalog.create_table(("sales", name), ROWS.schema, properties=properties)
        made.append(ROWS)
        return made

    return create


@pytest.fixture
def survey(outside):
    """It is given the bucket's key, and no database."""

    def run(*arguments, catalog=outside, **environment):
        return subprocess.run(
            [*CARBON, "survey", "--catalog", catalog, "--warehouse", "main=iceberg/", *arguments],
            env=without_settings(os.environ) | minio.settings | environment,
            capture_output=True,
            text=True,
        )

    return run


def key_of(location):
    return location.removeprefix(f"s3://{minio.bucket}/")


def put(key, *, long_ago=False):
    def backdate(request, **_):  # As MinIO's own replication does.
        request.headers["X-Minio-Source-Mtime"] = "2020-01-01T00:00:00Z"

    client = s3()
    if long_ago:
        client.meta.events.register("before-sign.s3.PutObject", backdate)
    client.put_object(Bucket=minio.bucket, Key=key, Body=b"abc")
    client.meta.events.unregister("before-sign.s3.PutObject", backdate)


def lose(location):
    s3().delete_object(Bucket=minio.bucket, Key=key_of(location))


def data_file(table):
    return next(iter(table.scan().plan_files())).file


def listing():
    return s3().list_objects_v2(Bucket=minio.bucket)["Contents"]


def test_a_sound_lakehouse_has_no_finding_and_true_figures(table, survey):
    orders = table("orders")
    orders.overwrite(ROWS)

    done = survey("--json", "--fail-on", "info")

    assert done.returncode == 0, done.stderr
    census = json.loads(done.stdout)
    assert (census["state"], census["findings"]) == ("complete", [])
    assert {"exposed-pair", "unrecoverable-drop"} <= census["not_checked"].keys()
    assert not census["not_checked"].keys() & census["counts"].keys()
    bucket, _, own = census["figures"]["storage"]
    assert bucket["total_objects"] == len(listing())
    assert bucket["total_bytes"] == sum(each["Size"] for each in listing())
    assert (own["name"], own["data_objects"], own["snapshots"]) == ("sales.orders", 2, 3)
    assert (own["scan_files"], own["scan_bytes"]) == (1, data_file(orders).file_size_in_bytes)


def test_it_finds_each_planted_fault_and_nothing_else_and_changes_nothing(table, survey):
    table("bare", {})
    lose(data_file(table("holed")).file_path)
    littered = key_of(table("littered").location())
    put(f"{littered}/data/old.parquet", long_ago=True)
    put(f"{littered}/data/being-written.parquet")
    lent = table("lender")
    lent.catalog.drop_table("sales.lender")
    for each in listing():
        if each["Key"].startswith(f"{key_of(lent.location())}/metadata/"):
            lose(each["Key"])
    [kept] = (each["Key"] for each in listing() if "lender" in each["Key"])
    table("borrower").add_files([open_store().location(kept)])
    rule = {"Status": "Enabled", "Expiration": {"Days": 3650}}
    rules = [
        rule | {"ID": "tidy", "Filter": {"Prefix": "iceberg/sales/bare"}},
        rule | {"ID": "harmless", "Filter": {"Prefix": "logs/"}},
    ]
    s3().put_bucket_lifecycle_configuration(
        Bucket=minio.bucket, LifecycleConfiguration={"Rules": rules}
    )
    try:
        put(ORPHAN)
        before = listing()
        done, printed = survey("--json", "--fail-on", "critical"), survey()
        assert listing() == before
    finally:
        lose(ORPHAN)  # The clean-up between tests deletes by XML, which cannot name it.
        s3().delete_bucket_lifecycle(Bucket=minio.bucket)

    assert (done.returncode, printed.returncode) == (1, 0), done.stderr + printed.stderr
    assert [(each["kind"], each["subject"]) for each in json.loads(done.stdout)["findings"]] == [
        ("lifecycle-conflict", "tidy"),
        ("missing-table", "sales.borrower"),  # Its file lies outside it.
        ("missing-table", "sales.holed"),
        ("orphan-object", ORPHAN),
        ("unreferenced-file", f"{littered}/data/old.parquet"),
        ("undeclared-layout", "sales.bare"),
        ("undeclared-retention", "sales.bare"),
    ]
    assert r"iceberg/nobodys/\x1b[2Jfile: Nothing claims it." in printed.stdout
    assert re.search(r"Not checked: [^.]*substrate-divergence", printed.stdout)


def test_a_table_that_will_not_load_is_unknown_and_its_files_are_no_orphans(table, survey):
    table("bare", {})
    lose(table("headless").metadata_location)

    done = survey("--json", "--fail-on", "low")

    census = json.loads(done.stdout)
    assert (done.returncode, census["state"]) == (3, "partial")
    assert (census["counts"]["orphan-object"], census["seen"]["orphan-object"]) == (None, 0)
    assert [each["subject"] for each in census["unknowns"]] == ["sales.headless"]
    assert {each["subject"] for each in census["findings"]} == {"sales.bare"}
    bucket = census["figures"]["storage"][0]
    assert (bucket["total_objects"], bucket["orphan_objects"]) == (len(listing()), None)
    assert "Could not read the catalog for sales.headless" in survey().stdout


def test_what_cannot_be_read_is_unknown_and_never_zero(table, survey, outside):
    table("bare", {})
    wrong_key = {name: "mistaken-key" for name in minio.settings if "SECRET" in name}

    no_catalog = survey("--json", catalog=f"{outside}/misspelt")
    no_bucket = survey("--json", **wrong_key)

    assert (no_catalog.returncode, no_bucket.returncode) == (3, 3)
    assert not any(json.loads(no_catalog.stdout)["seen"].values())
    assert json.loads(no_catalog.stdout)["counts"]["orphan-object"] is None
    counts = json.loads(no_bucket.stdout)["counts"]
    assert (counts["undeclared-layout"], counts["orphan-object"]) == (1, None)
    assert "mistaken-key" not in no_bucket.stdout + no_bucket.stderr
