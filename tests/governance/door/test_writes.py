from uuid import uuid4

import pytest

from governance.datasets.commits import table_of
from governance.door.mirror.sync import sync
from governance.door.v1 import Shape, to_records
from governance.models import Dataset, DeletedKey, Port, SyncRequest, WriteFlag
from governance.refusals import PromotionRequired
from storage.errors import BadRequest, BadValue
from tests.support.estate import COLUMNS, sql
from tests.support.legacy import legacy_native

substrates = pytest.mark.parametrize("substrate", ["postgres", "iceberg"])


def rows(*pairs):
    return [{"id": n, "tail": tail} for n, tail in pairs]


def held(handle):
    found = sorted((row["id"], row["tail"]) for row in to_records(handle.read().rows))
    assert Dataset.objects.get(id=handle.dataset.id).row_count == len(found)
    return found


@substrates
def test_each_write_leaves_the_same_rows_and_a_true_count(estate, substrate):
    handle = estate.open(estate.create(storage_backend=substrate))
    handle.append(rows((1, "a"), (1, "b"), (2, "c"), (3, "d"), (3, "e"), (4, "f")))

    assert handle.upsert(rows((1, "x"), (9, "y"))).rows == 2
    assert held(handle) == [(1, "x"), (2, "c"), (3, "d"), (3, "e"), (4, "f"), (9, "y")]
    assert handle.delete(keys=[{"id": 3}, {"id": 3}, {"id": 77}]).rows == 2
    assert handle.delete(where="tail > 'x' OR id = 2").rows == 2
    with pytest.raises(BadValue, match="row 3: the key is that of row 1"):
        handle.upsert(rows((1, "p"), (5, "q"), (1, "r")))
    with pytest.raises(BadValue, match="row 2"):
        handle.replace(rows((1, "p"), (None, "q")))
    assert held(handle) == [(1, "x"), (4, "f")]
    again = uuid4()
    assert [handle.replace(rows((7, "z")), transaction_id=again).rows for _ in "12"] == [1, None]
    assert held(handle) == [(7, "z")]


@substrates
def test_keys_need_an_identity_and_columns_only_grow(estate, substrate):
    handle = estate.open(estate.create(storage_backend=substrate, shape=Shape.parse(COLUMNS)))
    handle.append(rows((1, "a"), (2, "b")))
    for refused, why in (
        (lambda: handle.upsert(rows((1, "b"))), "no identity"),
        (lambda: handle.delete(keys=[{"id": 1}]), "no identity"),
        (lambda: handle.evolve([{"name": "id", "type": "int"}]), "'id' cannot change"),
    ):
        with pytest.raises(BadRequest, match=why):
            refused()

    handle.delete(where="id = 2")
    handle.evolve([{"name": "miles", "type": "int"}])
    handle.evolve([{"name": "miles", "type": "long"}])
    handle.append([{"id": 3, "miles": 2**40}])

    assert handle.read().rows["miles"].to_pylist() == [None, 2**40]


def test_a_postgres_write_records_what_a_sync_needs(estate):
    dataset = estate.create(storage_backend="postgres")
    handle = estate.open(dataset)
    first = handle.append(rows((1, "a"), (2, "b"), (3, "c"), (4, "d"), (4, "e"), (5, "f")))
    handle.delete(keys=[{"id": 5}])  # Not recorded: the first sync copies everything.
    sync(dataset.id)
    positions = dict(dataset.rows.values_list("data__tail", "position"))

    upsert = handle.upsert(rows((2, "x")))
    by_key = handle.delete(keys=[{"id": 1}, {"id": 8}])
    by_filter = handle.delete(where="id = 3")
    handle.delete(where="tail = 'e'")

    assert set(dataset.rows.values_list("position", "transaction")) == {
        (positions["b"], upsert.transaction_id),
        (positions["d"], first.transaction_id),
    }
    assert list(DeletedKey.objects.order_by("id").values_list("transaction_id", "key")) == [
        (by_key.transaction_id, {"id": 1}),
        (by_filter.transaction_id, {"id": 3}),
    ]
    handle.replace([])
    history = dataset.transactions.order_by("committed_at").values_list("metadata", flat=True)
    assert [(each["operation"], each.get("changes")) for each in history] == [
        ("append", "recorded"),
        ("delete", None),
        *[(operation, "recorded") for operation in ("upsert", "delete", "delete")],
        ("delete", None),
        ("replace", None),
    ]


def test_a_key_is_found_however_another_writer_spelled_it(estate):
    kinds = {"at": "timestamptz", "100%": "decimal(5,2)", "who": "uuid"}
    shape = Shape.parse([{"name": n, "type": kind} for n, kind in kinds.items()], list(kinds))
    handle = estate.open(estate.create(storage_backend="postgres", shape=shape))
    who = str(uuid4())
    sql(
        "INSERT INTO dataset_rows (dataset_id, data) VALUES (%s, %s)",
        handle.dataset.id,
        f'{{"at": "2024-05-31T19:30:00+02:00", "100%": 1.5, "who": "{who.upper()}"}}',
    )

    handle.upsert([{"at": "2024-05-31T17:30:00Z", "100%": "1.50", "who": who}])

    assert handle.dataset.rows.count() == 1


def test_the_write_mode_rules_all_but_natives(estate):
    plain, native = estate.create(storage_backend="postgres"), legacy_native(estate, [], [])
    for port, mode in (("mirrored", "mirror"), ("early", "native")):
        Port.objects.create(name=port)
        WriteFlag.objects.create(port=port, mode=mode)

    estate.open(plain).append(rows((1, "a")))
    with pytest.raises(PromotionRequired):
        estate.open(plain, "early").append(rows((2, "b")))
    for port in (None, "mirrored", "early"):
        assert estate.open(native, port).append(rows((1, "a"))).substrate == "iceberg"
    assert not SyncRequest.objects.exists()
    estate.open(plain, "mirrored").append(rows((3, "c")))

    assert SyncRequest.objects.get().dataset == plain
    assert held(estate.open(plain)) == [(1, "a"), (3, "c")]


def test_a_column_that_only_the_table_got_is_declared_by_the_next_write(estate):
    handle = estate.open(dataset := estate.create())
    table_of(dataset).evolve(Shape.parse([*COLUMNS, {"name": "miles", "type": "int"}], ["id"]))

    handle.append([{"id": 1, "miles": 5}])

    assert to_records(handle.read().rows) == [{"id": 1, "tail": None, "miles": 5}]
