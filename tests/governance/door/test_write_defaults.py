"""A native's `write-default` is stored where a row leaves its field out."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from governance.datasets.commits import table_of
from governance.models import Birth, Dataset
from storage.errors import BadValue
from storage.rows.codec import to_records
from storage.rows.shape import Shape
from tests.governance.door.test_defaults import ADDED
from tests.storage.rows.examples import list_of
from tests.support.cleanup import commit, loaded


def field(number, name, kind, default, required=False):
    written = {} if default is None else {"write-default": default}
    return {"id": number, "name": name, "type": kind, "required": required, **written}


def struct(*fields):
    return {"type": "struct", "fields": list(fields)}


def native(estate, *fields):
    """Of format 2, keyed by `id`, and given these fields by an engine."""
    table = estate.create(shape=Shape.parse([{"name": "id", "type": "long"}], ["id"]))
    [schema] = loaded(table).metadata["schemas"]
    schema["fields"] += fields
    set_current = {"action": "set-current-schema", "schema-id": -1}
    commit(estate, table, {"action": "add-schema", "schema": schema}, set_current)
    assert loaded(table).metadata["format-version"] == 2
    return table


def declare(table, **types):
    """As an application that made the dataset does."""
    columns = [{"name": name, "type": kind} for name, kind in types.items()]
    Dataset.objects.filter(id=table.id).update(shape={"columns": columns, "identity": ["id"]})


def as_csv(rows):
    def cell(value):
        text = json.dumps(value) if isinstance(value, dict | list) else str(value)
        return "" if value is None else '"' + text.replace('"', '""') + '"'

    return "\n".join([",".join(rows[0]), *(",".join(map(cell, row.values())) for row in rows)])


def as_file(writer, rows):
    table, file = pa.Table.from_pylist(rows), io.BytesIO()
    with writer(file, table.schema) as writing:
        writing.write_table(table)
    return file.getvalue()


BODIES = {
    "application/json": lambda rows: json.dumps({"rows": rows}),
    "application/jsonl": lambda rows: "\n".join(map(json.dumps, rows)),
    "text/csv": as_csv,
    "application/vnd.apache.parquet": lambda rows: as_file(pq.ParquetWriter, rows),
    "application/vnd.apache.arrow.stream": lambda rows: as_file(pa.ipc.new_stream, rows),
}
PYTHON = {"records": list, "table": pa.Table.from_pylist}


def write(estate, table, form, rows, mode="append"):
    if form in PYTHON:
        getattr(estate.open(table), mode)(PYTHON[form](rows))
    else:
        path = f"/objects/{table.id}/rows?mode={mode}"
        response = estate.api().post(path, BODIES[form](rows), content_type=form)
        assert response.status_code == 201, response.content


def held(estate, table):
    return sorted(estate.read(table), key=lambda row: row["id"])


@pytest.mark.parametrize("form", [*BODIES, *PYTHON])
def test_an_absent_column_takes_its_default_and_a_null_stays(estate, form):
    table = native(estate, field(2, "zone", "string", "north"), field(3, "seats", "int", 0, True))

    def zones():
        assert {row["seats"] for row in held(estate, table)} == {0}
        return [row["zone"] for row in held(estate, table)]

    write(estate, table, form, [{"id": 1}])
    write(estate, table, form, [{"id": 2, "zone": None}, {"id": 3, "zone": "south"}])
    assert zones() == ["north", None, "south"]
    write(estate, table, form, [{"id": 3}], "upsert")
    assert zones() == ["north", None, "north"]
    write(estate, table, form, [{"id": 4}], "replace")
    assert zones() == ["north"]


@pytest.mark.slow
def test_every_type_and_depth_takes_its_default_in_every_form(estate):
    def point(number):
        return struct(field(number, "x", "int", None), field(number + 1, "y", "int", 7))

    sites = {"type": "map", "key-id": 73, "key": "string", "value-id": 74, "value": point(75)}
    table = native(
        estate,
        *(field(n, name, *ADDED[name][:2]) for n, name in enumerate(ADDED, 20)),
        field(60, "home", point(61), None),
        field(63, "origin", point(64), {}),
        field(66, "unset", point(67), None),
        field(69, "legs", list_of(point(70)) | {"element-id": 80}, None),
        field(72, "sites", sites | {"value-required": False}, None),
    )
    given = {"home": {"x": 1}, "legs": [{"x": 2}, None]}
    expected = {name: read for name, (_, _, read) in ADDED.items()} | {
        "home": {"x": 1, "y": 7},
        "origin": {"x": None, "y": 7},
        "unset": None,
        "legs": [{"x": 2, "y": 7}, None],
        "sites": None,
    }
    forms = [*BODIES, *PYTHON]
    for number, form in enumerate(forms):
        write(estate, table, form, [{"id": number} | given])
    assert held(estate, table) == [{"id": number} | expected for number in range(len(forms))]

    write(estate, table, "records", [{"id": 1, "sites": {"a": {}, "b": {"y": None}}}], "replace")
    assert held(estate, table)[0]["sites"] == {
        "a": {"x": None, "y": 7},
        "b": {"x": None, "y": None},
    }


def test_each_json_line_has_its_own_absent_columns(estate):
    table = native(estate, field(2, "zone", "string", "north"))
    write(estate, table, "application/jsonl", [{"id": 1}, {"id": 2, "zone": None}])

    assert [row["zone"] for row in held(estate, table)] == ["north", None]


def test_a_null_in_a_required_column_is_refused_despite_its_default(estate):
    table = native(estate, field(2, "seats", "int", 180, True))

    with pytest.raises(BadValue, match="a value is required"):
        estate.append(table, [{"id": 1, "seats": None}])


def test_a_default_is_read_as_the_type_that_the_dataset_declares(estate):
    table = native(estate, field(2, "seats", "string", "180"), field(3, "gate", "string", "none"))
    declare(table, id="long", seats="int", gate="int")

    with pytest.raises(BadValue, match="expected a whole number, found 'none'"):
        estate.append(table, [{"id": 1}])
    estate.append(table, [{"id": 1, "gate": 4}])
    assert to_records(table_of(table).scan().read_all()) == [{"id": 1, "seats": "180", "gate": "4"}]


def test_a_private_column_takes_its_default_only_in_a_new_row(estate):
    table = native(estate, field(2, "_source", "string", "door"))
    estate.append(table, [{"id": 1, "_source": "app"}, {"id": 2, "_source": None}])
    declare(table, id="long")
    Birth.objects.filter(dataset=table).delete()

    estate.open(table).upsert([{"id": 1}, {"id": 2}, {"id": 3}])

    found = {row["id"]: row["_source"] for row in to_records(table_of(table).scan().read_all())}
    assert found == {1: "app", 2: None, 3: "door"}
