"""What Amazon S3 and R2 need, as far as MinIO can show it."""

import json
import os
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from storage import credentials
from storage.credentials import Scope, open_issuer
from storage.credentials.sts import session_policy
from storage.credentials.values import Bucket
from storage.errors import StoreUnavailable
from storage.objects import open_store
from storage.objects import store as store_module
from tests.support.planes import s3
from tests.support.servers import minio

PART = 5 * 2**20


@pytest.fixture
def keyless(planes, settings, monkeypatch, tmp_path):
    """No key in Carbon's settings, and none of this machine's for the default chain to find."""
    settings.S3_ACCESS_KEY_ID = settings.S3_SECRET_ACCESS_KEY = ""
    settings.VENDING_ACCESS_KEY_ID = settings.VENDING_SECRET_ACCESS_KEY = ""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    yield
    store_module._shared_store.cache_clear()
    credentials._shared_issuer.cache_clear()


def test_with_no_key_the_default_chain_serves_objects_tables_and_vending(keyless, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", minio.settings["CARBON_S3_ACCESS_KEY_ID"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", minio.password)
    store = open_store()
    store.put(file := store.location("t/f"), b"abc")

    with PyArrowFileIO(store.file_io_properties()).new_input(file).open() as stream:
        assert stream.read() == b"abc"
    assert open_issuer().mint(Scope.of(store.location("t"), writable=False), uuid4()).session_token


def test_a_parent_key_that_runs_out_is_renewed(keyless, tmp_path):
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/key")
    soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
    key = {"Version": 1, "SecretAccessKey": "s", "SessionToken": "t", "Expiration": soon}
    for name in ("first", "second"):
        (tmp_path / "key").write_text(json.dumps(key | {"AccessKeyId": name}))
        assert open_issuer()._parent.access_key_id == name


def test_an_empty_chain_is_named_and_an_unnamed_bucket_is_never_tried(keyless, settings):
    with pytest.raises(StoreUnavailable, match="default chain has no credentials"):
        open_store().get(open_store().location("t/f"))

    settings.S3_BUCKET_IS_NAMED = False
    with pytest.raises(StoreUnavailable, match="set CARBON_S3_BUCKET"):
        open_store()


def test_on_amazon_a_credential_may_use_the_buckets_kms_key_through_s3_alone():
    def kms(writable):
        policy = session_policy(Scope("b", "t/", writable), kms=True)
        [found] = [each for each in policy["Statement"] if each["Resource"] == "*"]
        assert found["Condition"] == {"StringLike": {"kms:ViaService": "s3.*"}}
        return found["Action"]

    assert (kms(False), kms(True)) == (["kms:Decrypt"], ["kms:Decrypt", "kms:GenerateDataKey"])
    assert Bucket("b", "", "eu-west-1").is_amazon
    assert not Bucket("b", "https://a.r2.cloudflarestorage.com", "auto").is_amazon


@pytest.fixture
def part_copies(planes, monkeypatch):
    """Calls each function in the list with the request for each part of a copy."""
    monkeypatch.setattr(store_module, "LARGEST_COPY", PART)
    monkeypatch.setattr(store_module, "COPY_PART", PART)
    watchers, events = [], open_store()._copier.meta.events

    def watch(request, **details):
        for watcher in watchers:
            watcher(request)

    events.register("before-send.s3.UploadPartCopy", watch)
    yield watchers
    events.unregister("before-send.s3.UploadPartCopy", watch)


def test_a_large_object_is_copied_with_no_condition_that_r2_lacks(part_copies):
    store, body, sent = open_store(), os.urandom(2 * PART + 1), []
    store.put(store.location("a"), body)
    part_copies.append(lambda request: sent.append([name.lower() for name in request.headers]))

    store.copy(store.location("a"), store.location("b"), len(body))

    assert store.get(store.location("b")) == body
    assert len(sent) == 3
    assert not [name for names in sent for name in names if "-if-" in name]


def test_an_object_overwritten_between_parts_leaves_no_copy(part_copies):
    store = open_store()
    store.put(store.location("a"), bytes(PART + 1))
    part_copies.append(lambda request: store.put(store.location("a"), os.urandom(PART + 1)))

    with pytest.raises(StoreUnavailable, match="overwritten while it was being copied"):
        store.copy(store.location("a"), store.location("b"), PART + 1)

    assert not store.exists(store.location("b"))
    assert not s3().list_multipart_uploads(Bucket=store.bucket, Prefix="b").get("Uploads")
