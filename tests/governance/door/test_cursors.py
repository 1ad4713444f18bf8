"""Whatever happens to a table's columns between two pages, no row vanishes or comes twice."""

import pytest

from governance.datasets.commits import refresh_table_stats, table_of
from governance.door.mirror import sync
from governance.models import Port, ReadFlag
from governance.refusals import CursorExpired
from storage.catalog import TableChange, open_catalog
from storage.rows.shape import Shape, current_schema

SHAPE = Shape.parse(
    [
        {"name": "id", "type": "long", "required": True},
        {"name": "n", "type": "int"},
        {"name": "m", "type": "int"},
        {"name": "f", "type": "float"},
    ],
    ["id"],
)
ROWS = [{"id": n, "n": n, "m": 9 - n, "f": 0.1 if n < 5 else 0.05} for n in range(10)]


def filled(estate, **options):
    Port.objects.create(name="lax", strict=False)
    ReadFlag.objects.create(mode="iceberg")
    handle = estate.open(estate.create(shape=SHAPE, **options), "lax")
    handle.append(ROWS)
    return handle


def all_ids(handle, where, page=None):
    page = page or handle.read(where=where, limit=2)
    assert page.served_from == "iceberg"
    following = page.next and handle.read(where=where, limit=2, cursor=page.next)
    return page.rows["id"].to_pylist() + (all_ids(handle, where, following) if following else [])


@pytest.mark.parametrize("between_pages", ["the sync", "the change"])
def test_widening_a_mirrors_filtered_column_ends_the_cursor(estate, between_pages):
    handle = filled(estate, storage_backend="postgres")
    sync.sync(handle.dataset.id)
    steps = [
        lambda: handle.evolve([{"name": "n", "type": "long"}]),
        lambda: sync.sync(handle.dataset.id),
    ]
    if between_pages == "the sync":
        steps.pop(0)()
    first = handle.read(where="n >= 4", limit=2)

    steps[0]()

    with pytest.raises(CursorExpired, match="filters on has changed"):
        all_ids(handle, "n >= 4", first)
    assert all_ids(handle, "n >= 4") == [4, 5, 6, 7, 8, 9]


def test_widening_a_float_so_that_other_rows_pass_ends_the_cursor(estate):
    handle = filled(estate)
    first = handle.read(where="f <= 0.1", limit=2)

    handle.evolve([{"name": "f", "type": "double"}])

    with pytest.raises(CursorExpired):
        all_ids(handle, "f <= 0.1", first)


def test_an_engine_that_swaps_two_names_ends_the_cursor(estate):
    handle = filled(estate)
    first = handle.read(where="n >= 4", limit=2)
    table = table_of(handle.dataset)
    schema = current_schema(table.loaded.metadata)
    swapped = {"n": "m", "m": "n"}
    fields = [each | {"name": swapped.get(each["name"], each["name"])} for each in schema["fields"]]
    updates = [
        {"action": "add-schema", "schema": schema | {"fields": fields}},
        {"action": "set-current-schema", "schema-id": -1},
    ]

    open_catalog().commit([TableChange(table.loaded.ref, [], updates)])
    refresh_table_stats(handle.dataset.id, table_of(handle.dataset), columns=True)

    with pytest.raises(CursorExpired):
        all_ids(handle, "n >= 4", first)


def test_a_change_to_another_column_leaves_the_cursor_good(estate):
    handle = filled(estate)
    first = handle.read(where="n >= 4", limit=2)

    handle.evolve([{"name": "m", "type": "long"}, {"name": "new", "type": "string"}])

    assert all_ids(handle, "n >= 4", first) == [4, 5, 6, 7, 8, 9]
