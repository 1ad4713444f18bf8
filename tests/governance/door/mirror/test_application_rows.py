"""Datasets as a JavaScript application leaves them, through every use of their rows."""

import json
from uuid import UUID

import pytest

from governance.datasets.commits import table_of
from governance.door import native_writes
from governance.models import SEAL, Dataset, Finding, WriteFlag
from governance.refusals import Invalid, StoredMisfit
from storage.errors import BadValue, OverLimit
from storage.rows.codec import from_records, to_records
from storage.rows.shape import Shape
from tests.governance.door.mirror.test_losses import carried_out
from tests.support.estate import refusal, sql
from tests.support.legacy import decide, mirror_of, open_findings, proposal

TYPES = {"id": "long", "price": "double", "day": "date", "zip": "string", "tags": "array"}
STORED = [
    {"id": "1", "price": "0.50", "day": "2026-07-01T00:00:00.000Z", "zip": 28002, "tags": ["b", 1]},
    {
        "id": 2,
        "price": "",
        "day": "",
        "zip": "08001",
        "tags": [{"z": 1, "long": 2}],
        "note": "mine",
    },
]
READ = [
    {"id": 1, "price": 0.5, "day": "2026-07-01", "zip": "28002", "tags": ["b", 1]},
    {"id": 2, "price": None, "day": None, "zip": "08001", "tags": [{"z": 1, "long": 2}]},
]


def columns(types):
    return [{"name": name, "type": kind} for name, kind in types.items()]


def store(dataset, rows, identity=("id",)):
    """Returns the ids of the new rows."""
    declared = json.dumps({"columns": columns(TYPES), "identity": identity})
    sql("UPDATE datasets SET schema = %s WHERE id = %s", declared, dataset.id)
    insert = "INSERT INTO dataset_rows (dataset_id, data) VALUES (%s, %s) RETURNING id"
    return [str(sql(insert, dataset.id, json.dumps(row))[0][0]) for row in rows]


def stored(dataset):
    return list(dataset.rows.order_by("position").values_list("data", flat=True))


def table(dataset):
    return table_of(Dataset.objects.get(id=dataset.id))


def in_table(dataset):
    return sorted(to_records(table(dataset).scan().read_all()), key=lambda row: row["id"])


@pytest.fixture
def sales(estate):
    dataset = estate.create("sales", storage_backend="postgres")
    store(dataset, STORED)
    return dataset


def their_mirror(estate, own, values, *, identity=("id",), table_identity=("__row_id",)):
    """Its table has the application's columns, a timestamp for the date, and its own JSON text."""
    types = TYPES | {"day": "timestamp", "tags": "string"} | own
    shape = Shape.parse(columns(types), table_identity)
    dataset = mirror_of(estate, [], shape=shape)
    ids = store(dataset, STORED, identity)
    rows = [
        row | {"day": row["day"] and f"{row['day']}T00:00:00", "tags": json.dumps(row["tags"])}
        for row in READ
    ]
    rows = [row | values(n, ids[n]) for n, row in enumerate(rows)]
    table(dataset).append(from_records(rows, shape).to_reader(), {})
    return dataset, ids


def test_reads_filters_aggregates_and_sql_take_the_same_reading(estate, sales):
    api, handle = estate.api(), estate.open(sales)

    assert api.get(f"/objects/{sales.id}/rows").json()["rows"] == READ
    lines = b"".join(api.get(f"/objects/{sales.id}/stream", format="jsonl").streaming_content)
    assert list(map(json.loads, lines.splitlines())) == READ
    assert to_records(handle.read(where="zip = '28002' AND day = '2026-07-01'").rows) == READ[:1]
    assert to_records(handle.aggregate(["sum(price)"]).rows) == [{"sum(price)": 0.5}]
    query = {"workspace": "east", "sql": "SELECT id, tags FROM sales WHERE price IS NULL"}
    for engine in ("duckdb", "postgres"):
        answer = api.post("/sql", query | {"engine": engine}).json()
        assert (answer["engine"], answer["rows"]) == (engine, [[2, '[{"long":2,"z":1}]']])
    assert refusal(api.post(f"/objects/{sales.id}/rows", {"rows": [{"id": "3"}]})) == (
        400,
        "invalid",
    )
    assert open_findings() == set()


def test_keyed_writes_find_a_key_however_it_is_spelled_and_keep_extra_keys(estate, sales):
    handle = estate.open(sales)
    store(sales, [{"id": "3.0"}, {"id": " 2"}])

    handle.upsert([READ[0] | {"price": 9.0}, READ[1] | {"tags": ["new"]}])
    assert handle.delete(keys=[{"id": 3}]).rows == 1
    handle.evolve([{"name": "seats", "type": "int"}])

    assert stored(sales) == [READ[0] | {"price": 9}, READ[1] | {"tags": ["new"], "note": "mine"}]
    schema = estate.api().get(f"/objects/{sales.id}/schema").json()
    assert [column["type"] for column in schema["columns"]] == [*TYPES.values(), "int"]


@pytest.mark.slow
def test_a_column_named_after_an_extra_key_takes_its_values_to_the_mirror(estate, sales, queue):
    decide(estate, "set-write-flag", object=sales.id, mode="mirror")
    queue.drain()
    with pytest.raises(Invalid, match="already has a value for 'note'"):
        estate.open(sales).evolve([{"name": "note", "type": "int"}])

    estate.open(sales).evolve([{"name": "note", "type": "string"}])
    queue.drain()

    assert [row["note"] for row in in_table(sales)] == [None, "mine"]


@pytest.mark.slow
def test_a_misfit_is_refused_found_and_can_be_deleted_or_replaced(estate, sales):
    handle = estate.open(sales)
    bad = [{"id": key, "price": "secret"} for key in (3, 4, 5)]
    store(sales, bad)
    with pytest.raises(StoredMisfit, match="column 'price'"):
        handle.read()
    assert handle.delete(where="id = 3").rows == 1
    store(sales, [{"id": "1.5"}, "no object"])

    assert open_findings() == {("stored-misfit", "sales")}
    found = Finding.objects.get().evidence["index"]
    assert (found["rows"], found["columns"]) == (4, ["id", "price"])
    handle.upsert([{"id": 4, "price": 4}])
    assert handle.delete(keys=[{"id": 5}]).rows == 1
    answer = estate.api().post(
        f"/objects/{sales.id}/rows?mode=delete", {"positions": found["positions"][2:]}
    )

    assert answer.json()["rows"] == 2
    assert [row["id"] for row in estate.read(sales)] == [1, 2, 4]
    assert open_findings() == set()
    store(sales, [7])
    assert (handle.delete(where="false").rows, handle.delete(where="true").rows) == (0, 4)


@pytest.mark.slow
@pytest.mark.parametrize("identity", [["id"], []])
def test_extra_keys_are_named_by_a_promotion_and_survive_a_demotion(estate, queue, identity):
    sales = estate.create("sales", storage_backend="postgres")
    store(sales, [*STORED, {"id": 3, "note": "goes"}], identity)
    promotion = decide(estate, "promote", object=sales.id)
    assert promotion.preview["recommendation"] == "review"
    assert promotion.preview["figures"]["rows_with_extra_keys"] == 2
    assert "left behind in PostgreSQL: 'note'" in promotion.preview["harms"][0]
    assert carried_out(promotion, queue) == "applied"
    estate.open(sales).delete(where="id = 3")
    assert estate.read(sales) == READ

    reclaiming = proposal(estate, "reclaim-rows", object=sales.id).preview
    assert (reclaiming["recommendation"], reclaiming["figures"]["rows_with_extra_keys"]) == (
        "review",
        2,
    )
    demotion = decide(estate, "demote", object=sales.id)
    assert demotion.preview["figures"] == {"rows_with_extra_keys": 1}
    assert carried_out(demotion, queue) == "applied"
    assert stored(sales) == [READ[0], READ[1] | {"note": "mine"}]


def test_a_promotion_fails_on_an_extra_key_that_its_owner_never_saw(estate, sales, queue):
    promotion = decide(estate, "promote", object=sales.id)
    store(sales, [{"id": 3, "later": 1}])

    assert carried_out(promotion, queue) == "failed"
    assert "'later'" in promotion.note


@pytest.mark.slow
@pytest.mark.parametrize("identity", [["id"], []])
def test_a_sync_keeps_the_applications_own_columns_as_it_fills_them(estate, queue, identity):
    own = {"__row_id": "string", "__loaded_by": "string"}
    mirror, ids = their_mirror(
        estate,
        own,
        lambda n, row_id: {"__row_id": row_id, "__loaded_by": f"job {n}"},
        identity=identity,
    )
    before, schema = in_table(mirror), table(mirror).shape
    assert open_findings() == set()
    decide(estate, "add-port", name="grid", strict=True)
    decide(estate, "set-read-flag", mode="iceberg")
    page = estate.open(mirror, "grid").read(where="day = '2026-07-01' OR price IS NULL")
    assert (page.served_from, to_records(page.rows)) == ("iceberg", READ)
    WriteFlag.objects.create(mode="mirror")
    estate.append(mirror, [{"id": 3, "day": "2026-07-03"}])
    queue.drain()
    sql("UPDATE dataset_rows SET data = data || '{\"price\": 7}' WHERE id = %s", ids[0])
    estate.append(mirror, [])
    queue.drain()

    after = in_table(mirror)
    new_id = str(mirror.rows.order_by("position").last().id)
    assert [(row["__row_id"], row["__loaded_by"]) for row in after] == [
        (ids[0], "job 0"),
        (ids[1], "job 1"),
        (new_id, None),
    ]
    assert (after[0]["price"], after[2]["day"]) == (7, "2026-07-03T00:00:00")
    assert json.loads(after[1]["tags"]) == json.loads(before[1]["tags"])
    assert (table(mirror).shape, open_findings()) == (schema, set())
    assert Dataset.objects.with_oracle().get(id=mirror.id).claims_identity


@pytest.mark.parametrize(
    ("kind", "held", "is_new"),
    [
        ("long", [70, 50], lambda made: made == 71),
        ("uuid", [str(UUID(int=n)) for n in (1, 2)], UUID),
    ],
)
def test_row_ids_of_unknown_origin_are_kept_and_new_rows_get_one(estate, queue, kind, held, is_new):
    mirror, _ = their_mirror(
        estate, {"__row_id": kind}, lambda n, _: {"__row_id": held[n]}, table_identity=()
    )
    WriteFlag.objects.create(mode="mirror")

    estate.append(mirror, [{"id": 3}])
    queue.drain()

    *kept, made = (row["__row_id"] for row in in_table(mirror))
    assert kept == held
    assert is_new(made)


def test_a_required_column_that_carbon_cannot_fill_stops_the_sync(estate, queue):
    mirror, _ = their_mirror(
        estate,
        {"__row_id": "string", "__hash": "string"},
        lambda n, row_id: {"__row_id": row_id, "__hash": str(n)},
        table_identity=("__row_id", "__hash"),
    )
    WriteFlag.objects.create(mode="mirror")

    estate.append(mirror, [{"id": 3}])
    queue.drain()

    assert "'__hash'" in mirror.syncs.get(status="failed").error
    assert len(in_table(mirror)) == 2


@pytest.mark.slow
def test_a_promoted_table_of_the_applications_is_written_without_its_own_columns(estate, queue):
    native, ids = their_mirror(estate, {"__row_id": "string"}, lambda n, id_: {"__row_id": id_})
    assert carried_out(decide(estate, "promote", object=native.id), queue) == "applied"
    handle = estate.open(native)
    assert estate.read(native) == READ

    handle.evolve([{"name": "_seats", "type": "int"}])
    handle.upsert([READ[0] | {"_seats": 4}, {"id": 3, "tags": [3]}, {"id": 4}])
    assert handle.delete(keys=[{"id": 2}, {"id": 4}]).rows == 2
    with pytest.raises(BadValue, match="send each key once"):
        handle.upsert([{"id": 5}, {"id": 5}])

    first, third = in_table(native)
    assert (first["__row_id"], first["_seats"], third["tags"]) == (ids[0], 4, "[3]")
    assert UUID(third["__row_id"])
    declared = handle.schema().declaration()
    assert [c["name"] for c in declared["columns"]] == [*TYPES, "_seats"]
    assert (declared["columns"][4]["type"], declared["identity"]) == ("array", ["id"])
    assert carried_out(decide(estate, "demote", object=native.id), queue) == "applied"
    assert sorted(stored(native), key=lambda row: row["id"])[0] == READ[0] | {"_seats": 4}


def test_a_write_that_must_be_held_in_memory_is_refused_past_its_limit(estate, monkeypatch):
    native, _ = their_mirror(estate, {"__row_id": "string"}, lambda n, id_: {"__row_id": id_})
    native.transactions.update(metadata={"sink": SEAL})
    monkeypatch.setattr(native_writes, "MAX_HELD_BYTES", 1000)
    assert estate.append(native, [{"id": n} for n in range(10)]).rows == 10
    with pytest.raises(OverLimit, match="Send them in parts"):
        estate.append(native, [{"id": n} for n in range(200)])


def test_stranded_rows_are_merged_into_the_applications_table_with_a_row_id(estate):
    native, ids = their_mirror(estate, {"__row_id": "string"}, lambda n, id_: {"__row_id": id_})
    native.transactions.update(metadata={"sink": SEAL})
    ids += store(native, [{"id": "3", "day": "2026-07-03T00:00:00.000Z"}])

    decide(estate, "declare-substrate", object=native.id, resolution="merge-rows")

    assert [row["__row_id"] for row in in_table(native)] == ids
    assert estate.read(native)[2]["day"] == "2026-07-03"
