from contextlib import contextmanager
from itertools import product
from uuid import uuid4

import pytest
from django.db import connection

from governance.datasets.commits import seal, table_of
from governance.door.reads import probe
from governance.door.v1 import to_records
from governance.models import Binding, Grant, Installation, Observation, Port, ReadFlag
from governance.refusals import (
    CursorExpired,
    Invalid,
    NotFound,
    StoredMisfit,
    SubstrateUnavailable,
)
from storage.catalog import TableChange, open_catalog, open_catalog_as_admin
from tests.support.estate import refusal, sql
from tests.support.legacy import legacy_native, mirror_of

ROWS = [{"id": n, "tail": f"N{n}"} for n in range(7)]
substrates = pytest.mark.parametrize("substrate", ["postgres", "iceberg"])


@pytest.fixture(autouse=True)
def _ports(estate):
    Port.objects.create(name="flags")
    Port.objects.create(name="column", column_share=100)
    ReadFlag.objects.create(mode="iceberg")
    Installation.objects.update(phase="P2")


def rest(handle, page, **query):
    pages = [page]
    while pages[-1].next:
        pages.append(handle.read(cursor=pages[-1].next, limit=2, **query))
    return pages


def ids(pages):
    return [n for page in pages for n in page.rows["id"].to_pylist()]


def promote_and_reclaim(dataset):
    seal(dataset, "promote", actor_name="owner", transaction_id=uuid4())
    sql("UPDATE datasets SET storage_backend = 'iceberg' WHERE id = %s", dataset.id)
    sql("DELETE FROM dataset_rows WHERE dataset_id = %s", dataset.id)


@contextmanager
def once_routed(happens):
    """Flags are the last thing that routing asks for."""
    pending = [happens]

    def watch(execute, statement, *arguments):
        result = execute(statement, *arguments)
        if "lakehouse_read_flags" in statement and pending:
            pending.pop()()
        return result

    with connection.execute_wrapper(watch):
        yield
    assert not pending


@substrates
def test_pages_show_each_row_once_whatever_is_written_between_them(estate, substrate):
    handle = estate.open(estate.create(storage_backend=substrate))
    handle.append(ROWS)
    query = {"columns": ["id"], "where": "tail != 'N3'"}
    first = handle.read(limit=2, **query)

    handle.delete(keys=[{"id": 0}])
    handle.upsert([ROWS[1], ROWS[5], ROWS[0], {"id": 50, "tail": "new"}])

    assert ids(rest(handle, first, **query)) == [0, 1, 2, 4, 5, 6]
    for cursor, asked in (
        (first.next, {}),
        ("A" + first.next, query),
        ("2", query),
        ("é:é", query),
    ):
        with pytest.raises(Invalid, match="cursor is not from"):
            handle.read(cursor=cursor, **asked)


@pytest.mark.parametrize("native", [False, True])
def test_pages_keep_their_substrate_when_the_route_flips(estate, native):
    dataset = legacy_native(estate, ROWS, ROWS[:5]) if native else mirror_of(estate, ROWS)
    handle = estate.open(dataset, "flags")
    first = handle.read(limit=2)
    ReadFlag.objects.update(mode="off")

    pages = rest(handle, first)
    assert (ids(pages), {page.served_from for page in pages}) == (list(range(7)), {"iceberg"})


def test_a_cursor_ends_with_its_snapshot_its_rows_or_its_substrate(estate):
    native, mirror = estate.open(estate.create()), estate.open(mirror_of(estate, ROWS))
    plain = estate.open(estate.create("plain", storage_backend="postgres"))
    native.append(ROWS)
    plain.append(ROWS)
    cursors = [(handle, handle.read(limit=1).next) for handle in (native, mirror, plain)]
    table = table_of(native.dataset)

    native.append(ROWS)
    expiry = {"action": "remove-snapshots", "snapshot-ids": [table.snapshot_id]}
    open_catalog().commit([TableChange(table.loaded.ref, [], [expiry])])
    promote_and_reclaim(mirror.dataset)
    plain.replace(ROWS)

    for (handle, cursor), why in zip(cursors, ("expired", "substrate", "replaced"), strict=True):
        with pytest.raises(CursorExpired, match=why):
            handle.read(cursor=cursor)


@pytest.mark.parametrize("how", ["read", "stream", "aggregate"])
def test_a_promotion_between_routing_and_reading_loses_no_row(estate, how):
    ReadFlag.objects.update(mode="off")
    handle = estate.open(mirror_of(estate, ROWS), "column")

    with once_routed(lambda: promote_and_reclaim(handle.dataset)):
        answer = handle.aggregate(["count"]) if how == "aggregate" else getattr(handle, how)()

    rows = to_records(answer.reader().read_all() if how == "stream" else answer.rows)
    assert rows == ([{"count": 7}] if how == "aggregate" else ROWS)
    assert (answer.served_from, answer.warning) == ("iceberg", None)


def test_with_the_store_stopped_a_native_is_refused_and_a_mirror_falls_back(estate, store_outage):
    native, mirror = estate.create(), mirror_of(estate, ROWS)
    estate.append(native, ROWS)
    api = estate.api()

    with store_outage():
        for route, port in product(("rows", "stream", "aggregate"), ("column", "flags")):
            refused = api.get(f"/objects/{native.id}/{route}", port=port)
            assert refusal(refused) == (503, "substrate-unavailable")
        served = api.get(f"/objects/{mirror.id}/rows", port="column").json()
        counted = api.get(f"/objects/{mirror.id}/aggregate", port="column").json()

    assert (served["rows"], served["served_from"], served["warning"]) == (ROWS, "postgres", None)
    assert counted == {"rows": [{"count": 7}], "served_from": "postgres", "warning": None}
    assert list(Observation.objects.values_list("outcome", "detail")) == 8 * [
        ("error", "StoreUnavailable")
    ]
    assert probe(mirror, "column", 3).served_from == "iceberg"


def test_a_native_whose_table_is_gone_is_unavailable(estate):
    handle = estate.open(dataset := estate.create(), "column")
    for lose in (
        lambda: open_catalog_as_admin().drop_table(dataset.binding.ref, purge=True),
        Binding.objects.all().delete,
    ):
        lose()
        with pytest.raises(SubstrateUnavailable):
            handle.read()


def test_a_mirror_with_an_older_table_answers_in_the_dataset_s_shape(estate):
    dataset = mirror_of(estate, ROWS)
    Port.objects.update(strict=False)
    handle = estate.open(dataset, "flags")
    handle.evolve([{"name": "miles", "type": "int"}])
    query = {"where": "miles IS NULL AND id > 1"}

    pages = rest(handle, handle.read(limit=2, **query), **query)

    assert (pages[0].served_from, ids(pages)) == ("iceberg", [2, 3, 4, 5, 6])
    assert to_records(pages[0].rows)[0] == {"id": 2, "tail": "N2", "miles": None}
    assert to_records(handle.read(columns=["miles"]).rows) == [{"miles": None}] * 7


def test_a_stream_is_of_one_moment_and_leaves_the_connection_free(estate):
    handle = estate.open(estate.create(storage_backend="postgres"), "flags")
    handle.append([{"id": n} for n in range(500)])
    readers = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'FETCH%'"

    with handle.stream() as stream:
        assert handle.delete(where="id >= 100").rows == 400
        assert len(sql(readers)) == 1
        assert stream.reader().read_all().num_rows == 500
    with pytest.raises(ValueError, match="read or closed"):
        list(stream)
    assert Observation.objects.count() == 1
    assert handle.append(lambda shape: handle.stream().reader()).rows == 100


def test_a_stored_row_that_does_not_fit_is_named_and_a_kept_handle_loses_its_grants(estate):
    handle = estate.open(estate.create(storage_backend="postgres"))
    handle.append(ROWS)
    [(position,)] = sql(
        "UPDATE dataset_rows SET data = %s WHERE data->>'id' = '4' RETURNING position",
        '{"id": 1.5}',
    )

    with pytest.raises(StoredMisfit, match=f"position {position} .* column 'id'"):
        handle.read()
    Grant.objects.all().delete()
    with pytest.raises(NotFound):
        handle.read()
