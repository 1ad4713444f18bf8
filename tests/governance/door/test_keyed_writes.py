"""An upsert or a delete by keys finds its rows in PostgreSQL without reading the others."""

import json

import pytest
from django.db import transaction

from governance.datasets.drops import drop_object
from governance.estate import key_indexes
from governance.estate.key_indexes import INDEXED_FROM_ROWS, KeyIndex
from governance.models import Dataset
from tests.storage.rows.examples import shape_of
from tests.support.estate import SHAPE, sql

INDEXES = "SELECT indexname FROM pg_indexes WHERE starts_with(indexname, 'carbon_keys_')"
UUID = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
# By type: a key, another, and the JSON of the first as applications store it.
KEYS = {
    "long": (42, 43, ["42", "42.00", '"42"', '"042"', '" 42"', '"+42"', '"4.2e1"', '"42.0"']),
    "int": (0, -1, ["0", '"-0"', "0.0"]),
    "decimal(9,2)": ("1.50", "1.05", ["1.5", '"1.500"', '"15e-1"', '"1.50"']),
    "string": ("7", "7.0", ["7", '"7"']),
    "boolean": (True, False, ["true", "1", '"T"', '"true"', '"sí"']),
    "uuid": (UUID, UUID[:-1] + "8", [f'"{UUID.upper()}"', f'" {UUID.replace("-", "")}"']),
    "date": ("2026-07-01", "2026-07-02", ['"2026-07-01T00:00:00.000Z"', '" 2026-07-01"']),
    "time": ("09:30:00", "09:30:00.500000", ['"9:30"', '"09:30"', '"09:30:00.000"']),
    "timestamp": (
        "2026-07-01T00:00:00",
        "2026-07-01T00:00:00.000001",
        ['"2026-07-01"', '"2026-07-01 00:00:00.0"', '"2026-07-01T00:00:00Z"', '"2026-07-01T00:00"'],
    ),
    "timestamptz": (
        "2026-07-01T00:00:00+00:00",
        "2026-07-01T02:00:00+00:00",
        [
            '"2026-07-01T02:00:00+02:00"',
            '"2026-07-01 00:00:00Z"',
            '"Wed, 01 Jul 2026 00:00:00 GMT"',
        ],
    ),
    "binary": ("AP8=", "AP4=", ['"AP8="', r'"\\x00ff"', '{"type": "Buffer", "data": [0, 255]}']),
    "fixed[2]": ("AP8=", "AAA=", ['"AP8="', r'"\\x00FF"']),
}


@pytest.fixture(autouse=True)
def _no_index_is_left(planes):
    yield
    for (name,) in sql(INDEXES):
        sql(f"DROP INDEX {name}")


def store(dataset, *lines):
    insert = "INSERT INTO dataset_rows (dataset_id, data) SELECT %s, unnest(%s::jsonb[])"
    sql(insert, dataset.id, list(lines))


def rows_read():
    """By this connection, from the table itself. Compare two readings in one transaction."""
    [(count,)] = sql(
        "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
        " WHERE relname = 'dataset_rows'"
    )
    return count


def large(estate, name="flights"):
    dataset = estate.create(name, storage_backend="postgres")
    store(dataset, *(f'{{"id": {n}}}' for n in range(INDEXED_FROM_ROWS)))
    return dataset


@pytest.mark.parametrize("kind", KEYS)
def test_a_key_is_found_however_it_was_stored_with_and_without_the_index(estate, kind):
    key, other, spellings = KEYS[kind]
    name = "k'%s {0}\\"
    shape = shape_of(name, "part", **{name: kind, "part": "string"})
    dataset = estate.create(storage_backend="postgres", shape=shape)
    handle, kept = estate.open(dataset), {name: other, "part": '["a"]'}
    handle.append([kept])
    for indexed in (False, True):
        if indexed:
            key_indexes.index_keys(dataset.id)
        assert KeyIndex(dataset.id, shape).exists() == indexed
        for part in ('"1"', '[ "a" ]'):
            store(dataset, *(f'{{{json.dumps(name)}: {x}, "part": {part}}}' for x in spellings))
        keys = [{name: key, "part": part} for part in ("1", '["a"]')]
        assert handle.delete(keys=keys).rows == 2 * len(spellings)
        assert estate.read(dataset) == [kept]


def test_without_an_index_no_plan_joins_the_rows_to_the_keys(estate):
    dataset = estate.create(storage_backend="postgres")
    among = KeyIndex(dataset.id, SHAPE).candidates("dataset_rows")

    plan = " ".join(line for (line,) in sql(f"EXPLAIN {among}"))

    assert "Join" not in plan
    assert "Nested Loop" not in plan


@pytest.mark.slow
def test_a_large_dataset_is_indexed_by_its_first_keyed_write(estate, queue):
    handle = estate.open(dataset := large(estate))
    handle.upsert([{"id": 1, "tail": "first"}])
    assert queue.drain() == ["carbon.index_keys"]
    # Behind Carbon's back, a key changes and another is written twice.
    sql("""UPDATE dataset_rows SET data = '{"id": "-5"}' WHERE data = '{"id": 5}'""")
    store(dataset, '{"id": " 6"}')
    Dataset.objects.update(row_count=INDEXED_FROM_ROWS + 1)

    with transaction.atomic():
        before = rows_read()
        handle.upsert([{"id": n, "tail": "new"} for n in (-5, 5, 6, -7)])
        assert handle.delete(keys=[{"id": 8}, {"id": -8}]).rows == 1
        assert rows_read() - before < 50
    assert queue.drain() == []
    changed = handle.read(where="tail = 'new' OR id IN (-5, 5, 6, 8)").rows.to_pylist()
    assert changed == [{"id": n, "tail": "new"} for n in (-5, 6, 5, -7)]
    assert Dataset.objects.get().row_count == dataset.rows.count() == INDEXED_FROM_ROWS + 1


def test_indexes_are_few_and_one_that_no_longer_serves_makes_room(estate, monkeypatch):
    monkeypatch.setattr(key_indexes, "MAX_INDEXES", 1)
    first, second = (estate.create(name, storage_backend="postgres") for name in "ab")
    for dataset in (first, first, second):
        key_indexes.index_keys(dataset.id)
    assert sql(INDEXES) == [(KeyIndex(first.id, SHAPE).name,)]
    drop_object(first.id, purge=False, actor=estate.app)
    key_indexes.index_keys(second.id)
    assert sql(INDEXES) == [(KeyIndex(second.id, SHAPE).name,)]
