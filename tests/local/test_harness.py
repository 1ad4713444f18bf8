"""The fixtures that every other test trusts."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from carbon.celery import app
from tests.support.planes import Snapshot, built_once, s3
from tests.support.servers import minio


@app.task(name="tests.count_down")
def count_down(number):
    Group.objects.create(name=str(1 / number))
    if number > 1:
        count_down.delay(number - 1)


def put(key, body):
    s3().put_object(Bucket=minio.bucket, Key=key, Body=body)


def names():
    return set(Group.objects.values_list("name", flat=True))


def test_a_snapshot_puts_back_rows_and_objects_and_empties_the_broker(queue):
    Group.objects.create(name="kept")
    put("changed", b"before")
    put("deleted", b"before")
    snapshot = Snapshot.take()
    Group.objects.all().delete()
    Group.objects.create(name="added")
    put("changed", b"after")
    put("added", b"after")
    s3().delete_object(Bucket=minio.bucket, Key="deleted")
    count_down.delay(1)

    snapshot.restore()

    assert "kept" in names()
    assert "added" not in names()
    assert Snapshot.take().bodies == {"changed": b"before", "deleted": b"before"}
    assert queue.drain() == []


def test_a_snapshot_puts_back_a_row_that_was_changed_in_place(planes):
    Group.objects.create(name="before")
    snapshot = Snapshot.take()
    Group.objects.update(name="after")

    snapshot.restore()

    assert names() == {"before"}


def test_a_scene_is_built_once_and_then_put_back(planes):
    builds = []

    @built_once
    def scene():
        builds.append(Group.objects.create(name="built"))
        return builds[-1]

    scene().delete()

    assert scene() == Group.objects.get(name="built")
    assert len(builds) == 1


def test_other_connections_commit_on_their_own_from_any_thread(planes):
    with transaction.atomic(), ThreadPoolExecutor() as threads:
        Group.objects.create(name="rolled back")
        Group.objects.using("journal").create(name="journal")
        threads.submit(Group.objects.using("catalog").create, name="catalog").result()
        transaction.set_rollback(True)

    assert names() & {"rolled back", "journal", "catalog"} == {"journal", "catalog"}


def test_queries_can_be_counted(planes, django_assert_num_queries):
    with django_assert_num_queries(1):
        connection.cursor().execute("SELECT 1")


def test_draining_runs_tasks_that_tasks_send(queue):
    count_down.delay(2)

    assert queue.drain() == ["tests.count_down"] * 2
    assert names() >= {"0.5", "1.0"}


def test_draining_raises_the_error_of_a_task(queue):
    count_down.delay(0)

    with pytest.raises(ZeroDivisionError):
        queue.drain()


def test_a_killed_worker_finds_its_work_when_it_restarts(worker):
    worker.kill()
    count_down.delay(1)
    assert "1.0" not in names()

    worker.start("--include=tests.local.test_harness")

    worker.wait_until(lambda: "1.0" in names())


def test_the_store_keeps_its_objects_through_an_outage(store_outage):
    put("kept", b"bytes")

    with store_outage():
        assert not minio._ready()

    assert Snapshot.take().bodies == {"kept": b"bytes"}
