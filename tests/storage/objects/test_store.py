import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from pyiceberg.io import load_file_io

from storage.errors import BadRequest, NoSuchObject, StoreRefused, StoreUnavailable
from storage.objects import open_store
from storage.objects.store import SMALL_BODY
from tests.support.planes import s3


@pytest.fixture
def store(planes):
    return open_store()


def keys(store, prefix=""):
    return [stored.key for stored in store.list(store.location(prefix))]


def every_call(store):
    file = store.location("t/f")
    return [
        lambda: store.get(file),
        lambda: store.put(file, b""),
        lambda: store.exists(file),
        lambda: keys(store),
        lambda: store.delete([file]),
    ]


@pytest.mark.parametrize("key", ["t/f", "t/a b+c&d=é%2F<'>"])
def test_an_object_is_written_read_listed_and_deleted(store, key):
    location = store.location(key)
    store.put(location, b"abc")

    [stored] = store.list(store.location("t"))
    assert (stored.key, stored.size, store.get(location)) == (key, 3, b"abc")
    assert abs(stored.modified_at - datetime.now(UTC)) < timedelta(hours=1)
    assert store.exists(location)

    store.delete([location, store.location("never/there")])
    assert not store.exists(location)
    with pytest.raises(NoSuchObject):
        store.get(location)


@pytest.mark.slow
def test_deleting_a_prefix_takes_every_page_and_marker_and_spares_siblings(store):
    inside = [f"t/{n}" for n in range(1001)] + ["t/empty/"]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: store.put(store.location(key), b""), [*inside, "t2/f", "t.x"]))
    assert sorted(keys(store, "t")) == sorted(inside)

    store.delete_prefix(store.location("t"))

    assert keys(store) == ["t.x", "t2/f"]


def test_a_listed_key_can_be_deleted_though_it_could_not_be_written(store):
    s3().put_object(Bucket=store.bucket, Key="what?#", Body=b"")
    store.delete(store.location(key) for key in keys(store))
    assert keys(store) == []


@pytest.mark.parametrize("size", [0, SMALL_BODY, SMALL_BODY + 1])
def test_either_client_writes_the_key_as_it_is_given(store, size):
    given = ["t/a*[b]~^|{}%41", "t/folder/"] if size == 0 else ["t/a*[b]~^|{}%41"]
    for key in given:
        store.put(store.location(key), b"x" * size)

    assert keys(store) == given
    assert store.get(store.location(given[0])) == b"x" * size


def test_a_key_that_the_store_cannot_hold_is_a_bad_request(store):
    with pytest.raises(BadRequest, match="XMinioInvalidObjectName"):
        store.put(store.location("x" * 300), b"")


def test_a_bad_request_deletes_nothing(store):
    file = store.location("t/f")
    store.put(file, b"")
    for prefix in (store.location(""), store.location("u/../t"), "s3://other/t"):
        with pytest.raises(BadRequest):
            store.delete_prefix(prefix)
    with pytest.raises(BadRequest, match="not this installation's"):
        store.delete([file, "s3://other/t/f"])
    assert store.exists(file)


def test_pyiceberg_reads_with_the_stores_properties(store):
    location = store.location("t/f")
    store.put(location, b"abc")
    with load_file_io(store.file_io_properties(), location).new_input(location).open() as file:
        assert file.read() == b"abc"


def test_a_stopped_store_is_unavailable_and_then_works_again(store, store_outage):
    with store_outage():
        for call in every_call(store):
            with pytest.raises(StoreUnavailable, match="did not answer"):
                call()
    assert keys(store) == []


@pytest.mark.parametrize("setting", ["S3_SECRET_ACCESS_KEY", "S3_BUCKET"])
def test_a_wrong_key_or_bucket_is_a_refusal_and_never_an_absent_object(planes, settings, setting):
    setattr(settings, setting, "mistaken")
    for call in every_call(open_store()):
        with pytest.raises(StoreRefused) as refusal:
            call()
        assert settings.S3_SECRET_ACCESS_KEY not in str(refusal.value)


def test_a_store_without_a_key_names_the_setting(settings):
    settings.S3_ACCESS_KEY_ID = ""
    with pytest.raises(StoreUnavailable, match="CARBON_S3_ACCESS_KEY_ID"):
        open_store()


def test_a_process_shares_one_client_and_a_forked_child_makes_its_own(store):
    def exit_with_0_if_new():
        open_store().put(store.location("child"), b"")
        raise SystemExit(int(open_store() is store))

    store.put(store.location("parent"), b"")
    child = multiprocessing.get_context("fork").Process(target=exit_with_0_if_new)
    child.start()
    child.join()

    assert (child.exitcode, keys(store)) == (0, ["child", "parent"])
    assert open_store() is store
