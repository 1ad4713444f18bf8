import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given

from storage.errors import BadRequest
from storage.rows.codec import from_records, to_json_lines, to_records
from storage.rows.formats import MEDIA_TYPES, read_body
from tests.storage.rows.examples import (
    EVERY_ROW,
    EVERY_SHAPE,
    records_of,
    seeded,
    shape_of,
    struct_of,
    tables,
)

SHAPE = shape_of("id", id="long", code="string", knots="double")
ROWS = [{"id": 1, "code": "007", "knots": 1.5}, {"id": 2, "code": "Zürich", "knots": None}]
CSV = "id,code,knots\n1,007,1.5\n2,Zürich,\n"


def read(body, media_type="text/csv", shape=SHAPE):
    data = body.encode() if isinstance(body, str) else body
    return records_of(read_body(io.BytesIO(data), media_type, shape))


def as_csv(table):
    def cell(value):
        text = value if isinstance(value, str) else json.dumps(value)
        return "" if value is None else '"' + text.replace('"', '""') + '"'

    rows = [table.schema.names, *(row.values() for row in to_records(table))]
    return "".join(",".join(map(cell, row)) + "\r\n" for row in rows).encode()


def written(table, media_type):
    if "csv" in media_type or "json" in media_type:
        return as_csv(table) if "csv" in media_type else to_json_lines(table)
    kinds = {"stream": pa.ipc.new_stream, "file": pa.ipc.new_file}
    new_writer = kinds.get(media_type.rpartition(".")[2], pq.ParquetWriter)
    with new_writer(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


@pytest.mark.parametrize("media_type", MEDIA_TYPES)
def test_every_type_arrives_in_every_format(media_type):
    body = written(from_records(EVERY_ROW[:-1], EVERY_SHAPE), media_type)
    assert read(body, media_type, EVERY_SHAPE) == EVERY_ROW[:-1]


@seeded(100)
@given(tables())
def test_any_rows_round_trip_through_csv(table):
    shape, rows = table
    parsed = from_records(
        [row for row in rows if set(map(type, row.values())) != {type(None)}], shape
    )
    assert read(as_csv(parsed), shape=shape) == to_records(parsed)


@pytest.mark.parametrize(
    "body",
    [
        CSV.encode("utf-8-sig"),
        CSV.encode("utf-16"),
        CSV.encode("utf-16-be"),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        'id, code, knots\n1,"007", 1.5\n2, Zürich,',
        CSV.replace(",", ", ").replace("007", '"007"'),
        "sep=;\n" + CSV.replace(",", ";"),
        "\n" + CSV.replace("\n", "\n\n,,\n"),
        CSV.replace("\n", ",\n"),
        CSV.rstrip(),
        'Knots, ID ,"code"\n 1.5 ,1.0,"007"\n,+2,Zürich',
    ],
)
def test_csv_reads_the_same_however_it_was_saved(body):
    assert read(body) == ROWS


def test_a_declared_charset_is_used():
    assert read(CSV.encode("cp1252"), "Text/CSV; charset=Windows-1252") == ROWS


def test_an_empty_field_is_null_and_a_quoted_one_is_empty_text():
    rows = read('id,code\n1,\n2,""\n3,NULL\n4,"a\n\n""b"""')
    assert [row["code"] for row in rows] == [None, "", "NULL", 'a\n\n"b"']


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "empty"),
        ("Fleet report\n" + CSV, "'Fleet report' is not one"),
        ("id,ID\n1,2", "twice"),
        ("code\nx", "lacks the required column 'id'"),
        ("id,code\n1,a\n2", "row 2: found 1 fields"),
        ("id,code\n1,a,b", "row 1: found 3 fields"),
        ("id,\n1,\n2,x", "row 2: a value is under no column"),
        ('id,code\n1,"a\n2,b', "row 1: a quote is opened and never closed"),
        ('id,code\n1,"a"b', "follows a closing quote"),
        ('id,code\n1, "a"', "space comes before"),
        ("id,code\n1,a\n,b", "row 2, column 'id': a value is required"),
        ("id;knots\n1;1,5", "row 1, column 'knots'.*point for decimals"),
        ("id\n1.000", "no point or grouping"),
        ("id\n0x10", "a number"),
        ("id,knots\n1,x\ny,1", "row 1, column 'knots'"),
        ("id,knots\n1,9007199254740993", "rounded"),
        (CSV.encode("cp1252"), "Line 3 is not UTF-8"),
    ],
)
def test_doubtful_csv_is_refused_with_its_cause(body, cause):
    with pytest.raises(BadRequest, match=cause):
        read(body)


def test_an_empty_row_that_could_be_a_row_of_nulls_is_refused():
    with pytest.raises(BadRequest, match="row 2: every field is empty"):
        read("a,b\n1,2\n,\n", shape=shape_of(a="int", b="int"))


@pytest.mark.parametrize("media_type", [m for m in MEDIA_TYPES if "vnd" in m])
def test_a_cut_or_foreign_body_is_a_bad_request(media_type):
    body = written(from_records(ROWS, SHAPE), media_type)
    for broken in (b"", CSV.encode(), body[:-20], body[: len(body) // 2]):
        with pytest.raises(BadRequest, match="not valid"):
            read(broken, media_type)


def test_a_damaged_name_deep_in_the_schema_is_a_bad_request():
    shape, media_type = shape_of(at=struct_of(gate="int")), "application/vnd.apache.arrow.stream"
    body = written(from_records([{"at": {"gate": 1}}], shape), media_type)
    with pytest.raises(BadRequest, match="not valid Arrow"):
        read(body.replace(b"gate", b"g\xffte"), media_type, shape)


def test_an_unknown_media_type_lists_the_known_ones():
    with pytest.raises(BadRequest, match="text/csv"):
        read(CSV, "text/html")
