import json
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from django.db import connection
from hypothesis import given
from hypothesis import strategies as st

from storage.errors import BadRequest, BadValue
from storage.rows import codec
from storage.rows.codec import conform, from_json_lines, from_records, to_json_lines, to_records
from storage.rows.fast_parsing import read_json_block
from storage.rows.values import load_json
from tests.storage.rows.examples import (
    EVERY_ROW,
    EVERY_SHAPE,
    PRIMITIVES,
    arrow_reader,
    list_of,
    map_of,
    records_of,
    seeded,
    shape_of,
    struct_of,
    tables,
)

AN_ID = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
MISFITS = [
    ("long", "1.5", "whole number"),
    ("long", "1.0000000000000000001", "whole number"),
    ("long", "true", "whole number"),
    ("long", '"1"', "whole number"),
    ("long", "NaN", "whole number"),
    ("long", "9223372036854775808", "out of range"),
    ("long", "1e999999999", "out of range"),
    ("long", "9" * 5000, "too long"),
    ("int", "2147483648", "out of range"),
    ("boolean", "1", "true or false"),
    ("double", "false", "a number"),
    ("double", '"1.5"', "a number"),
    ("double", "1e400", "out of range"),
    ("double", "1e-400", "out of range"),
    ("double", "Inf", "not valid JSON"),
    ("double", "9007199254740993", "rounded"),
    ("float", "16777217", "more digits"),
    ("float", "1e39", "out of range"),
    ("decimal(5,2)", '"1.005"', "more digits"),
    ("decimal(5,2)", '"1000"', "more digits"),
    ("decimal(5,2)", '"NaN"', "a decimal"),
    ("decimal(5,2)", '"1_0"', "a decimal"),
    ("date", '"2023-02-29"', "calendar"),
    ("date", '"0000-01-01"', "calendar"),
    ("date", '"2024-01-01T00:00:00"', "a date"),
    ("time", '"10:00:00.0000001"', "microsecond"),
    ("time", '"10:00:00Z"', "no zone"),
    ("timestamp", '"2024-01-01T00:00:00Z"', "has a time zone"),
    ("timestamp", '"2024-01-01T00:00:00.0000001"', "microsecond"),
    ("timestamp", "1700000000", "a time"),
    ("timestamptz", '"2024-01-01T00:00:00"', "no time zone"),
    ("timestamptz", '"9999-12-31T23:00:00-02:00"', "years 1 to 9999"),
    ("string", "1", "a string"),
    ("string", r'"a\u0000"', "NUL"),
    ("string", r'"\udc00"', "Unicode"),
    ("uuid", '"f79c3e09"', "UUID"),
    ("binary", '"a b"', "base64"),
    ("fixed[3]", '"AP8="', "3 bytes"),
    (list_of("int", True), "[1, null]", "required"),
    (list_of("string"), '"abc"', "an array"),
    (struct_of("x", x="int"), "{}", "required"),
    (struct_of(x="int"), '{"z": 1}', "no such column"),
    (map_of("int", "int"), '[{"key": 1}, {"key": 1}]', "same key twice"),
]


def read(text, shape):
    return records_of(from_json_lines([text.encode()], shape))


def test_every_type_reads_back_in_the_form_that_it_was_given():
    assert json.dumps(to_records(from_records(EVERY_ROW, EVERY_SHAPE))) == json.dumps(EVERY_ROW)


def test_every_type_survives_jsonb(planes):
    lines = to_json_lines(from_records(EVERY_ROW, EVERY_SHAPE))
    with connection.cursor() as cursor:
        cursor.execute("SELECT unnest(%s::text[])::jsonb::text", [lines.decode().splitlines()])
        chunks = [f"{text}\n".encode() for (text,) in cursor.fetchall()]
    assert to_json_lines(from_json_lines(chunks, EVERY_SHAPE).read_all()) == lines


@pytest.mark.parametrize(("kind", "text", "problem"), MISFITS, ids=lambda part: str(part)[:24])
def test_a_value_that_does_not_fit_is_named(kind, text, problem):
    with pytest.raises(BadValue, match=problem) as raised:
        read(f'{{}}\n{{"a": {text}}}\n', shape_of(a=kind))
    assert raised.value.row == 2


@pytest.mark.parametrize(
    ("kind", "value", "canonical"),
    [
        ("long", 2.0, 2),
        ("double", 10**300, 1e300),
        ("decimal(5,2)", 1.1, "1.10"),
        ("decimal(5,2)", "1.500", "1.50"),
        ("decimal(5,2)", Decimal("-0"), "0.00"),
        ("date", date(2024, 1, 2), "2024-01-02"),
        ("timestamp", "2024-01-02 03:04:05.100000000", "2024-01-02T03:04:05.100000"),
        ("timestamptz", "2024-01-02T00:30+01:00", "2024-01-01T23:30:00+00:00"),
        ("uuid", AN_ID.upper(), AN_ID),
        ("uuid", UUID(AN_ID), AN_ID),
    ],
)
def test_other_exact_spellings_become_canonical(kind, value, canonical):
    assert to_records(from_records([{"a": value}], shape_of(a=kind))) == [{"a": canonical}]


@pytest.mark.parametrize("kind", ["long", "decimal(38,0)"])
def test_a_python_float_that_has_lost_digits_is_refused(kind):
    with pytest.raises(BadValue, match="may have been rounded"):
        from_records([{"a": float(2**53 + 1)}], shape_of(a=kind))


@pytest.mark.parametrize(
    "line",
    ['{"a":1}{"a":2}', '{"a":\n1}', '{"a":1,"a":2}', "null", "[1]", "{}", '{"a":1,"b":null}', "{"],
)
def test_a_line_is_exactly_one_whole_row(line):
    with pytest.raises(BadValue) as raised:
        read(f'{{"a":0}}\n{line}\n{{"a":3}}', shape_of("a", a="int"))
    assert raised.value.row == 2


def test_rows_are_counted_across_blocks_however_the_chunks_are_cut(monkeypatch):
    monkeypatch.setattr(codec, "BLOCK_BYTES", 50)
    text = "".join(f'{{"a":"é{i}"}}\r\n' for i in range(100)).encode() + b"\n\n"
    chunks = [text[i : i + 7] for i in range(0, len(text), 7)]
    shape = shape_of(a="string")
    assert records_of(from_json_lines(chunks, shape)) == [{"a": f"é{i}"} for i in range(100)]
    with pytest.raises(BadValue, match=r"row 101.*UTF-8"):
        from_json_lines([*chunks, b'{"a":"\xff"}'], shape).read_all()


def test_an_endless_line_is_refused():
    with pytest.raises(BadRequest, match="over 64 MiB"):
        from_json_lines(iter(lambda: b"x" * 2**20, None), shape_of(a="int")).read_all()


def test_everyday_rows_take_the_quick_path():
    shape = shape_of(a="long", b="double", c="timestamptz", d=list_of("decimal(9,2)"), e="uuid")
    row = {"a": 1, "b": 0.0, "c": "2024-01-01T00:00:00+00:00", "d": [None, "1.50"], "e": AN_ID}
    assert to_records(read_json_block(json.dumps(row).encode(), shape.arrow)) == [row]


@pytest.mark.slow
@seeded(200)
@given(tables())
def test_any_rows_round_trip_by_every_path(table):
    shape, rows = table
    parsed = from_records(rows, shape)
    lines = to_json_lines(parsed)
    assert to_json_lines(from_records(to_records(parsed), shape)) == lines
    assert to_json_lines(from_json_lines([lines], shape).read_all()) == lines
    assert to_records(parsed.slice(1)) == to_records(parsed)[1:]
    assert records_of(conform(parsed.slice(1).to_reader(), shape)) == to_records(parsed)[1:]


NEAR_MISSES = st.one_of(
    st.sampled_from([text for _, text, _ in MISFITS] + ["-0", "-0.0", "1.0", "1e2", "-NaN"]),
    st.from_regex(r"-?[0-9]{1,20}(\.[0-9]{1,20})?(e-?[0-9]{1,3})?", fullmatch=True),
    st.from_regex(r'"[+-]?[0-9]{0,4}\.?[0-9]{0,3}"', fullmatch=True),
    st.from_regex(
        r'"(0000|0001|2024|9999)-(02|12)-(01|29|31)([T ]2[34]:[56]0(:[56]0(\.[01]{1,7})?)?)?'
        r'(Z|[+-](02|24)(:?[36]0)?)?"',
        fullmatch=True,
    ),
)


@pytest.mark.slow
@seeded(300)
@given(NEAR_MISSES)
def test_what_the_quick_path_accepts_the_slow_path_reads_the_same(text):
    line = f'{{"a": {text}}}'
    for shape in (shape_of(a=kind) for kind in PRIMITIVES):
        if (quick := read_json_block(line.encode(), shape.arrow)) is not None:
            assert to_json_lines(quick) == to_json_lines(from_records([load_json(line)], shape))


@pytest.mark.parametrize(
    ("array", "kind", "canonical"),
    [
        (pa.array([1], pa.uint8()), "long", 1),
        (pa.array([2.0]), "int", 2),
        (pa.array([2**53]), "double", 2.0**53),
        (pa.array([0.1]), "float", 0.1),
        (pa.array([Decimal("1.50")]), "decimal(2,1)", "1.5"),
        (pa.array([Decimal("0.1")]), "double", 0.1),
        (pa.array(["x"]).dictionary_encode(), "string", "x"),
        (pa.array(["x"], pa.string_view()), "string", "x"),
        (pa.array([AN_ID]), "uuid", AN_ID),
        (
            pa.array([0], pa.timestamp("s", "Asia/Tokyo")),
            "timestamptz",
            "1970-01-01T00:00:00+00:00",
        ),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), list_of("long"), [1, 2]),
        (pa.array([{"y": 1}]), struct_of(x="int", y="int"), {"x": None, "y": 1}),
        (pa.nulls(1), "date", None),
    ],
)
def test_conform_casts_without_loss_and_fills_absent_columns(array, kind, canonical):
    shape = shape_of(absent="uuid", a=kind)
    table = conform(arrow_reader(a=array), shape).read_all()
    assert table.schema == shape.arrow
    assert to_records(table) == [{"absent": None, "a": canonical}]


@pytest.mark.parametrize(
    ("value", "given_type", "kind"),
    [
        (1.5, None, "long"),
        (2**31, None, "int"),
        (2**53 + 1, None, "double"),
        (0.123456789012, None, "float"),
        (1.005, None, "decimal(5,2)"),
        (Decimal("0.12345678901234567890123"), None, "double"),
        (True, None, "long"),
        (1, None, "string"),
        ("1", None, "long"),
        ("a\0", None, "string"),
        (1, pa.timestamp("ns"), "timestamp"),
        (2**62, pa.timestamp("us"), "timestamp"),
        (datetime.fromisoformat("2024-01-01"), None, "timestamptz"),
        (b"abc", None, "fixed[2]"),
        ([None], None, list_of("int", True)),
        ({"z": 1}, None, struct_of(x="int")),
        ([("k", 1), ("k", 2)], pa.map_(pa.string(), pa.int32()), map_of("string", "int")),
    ],
)
def test_conform_names_the_first_row_that_would_lose_something(value, given_type, kind):
    column = pa.array([None] * 70_000 + [value, None, value], given_type)
    with pytest.raises(BadValue) as raised:
        conform(arrow_reader(a=column), shape_of(a=kind)).read_all()
    assert (raised.value.row, raised.value.column[0]) == (70_001, "a")


def test_conform_refuses_unknown_columns_and_missing_required_ones():
    shape = shape_of("a", a="int", b="int")
    with pytest.raises(BadValue, match="'c': there is no such column"):
        conform(arrow_reader(a=[1], c=[1]), shape)
    with pytest.raises(BadValue, match="row 1, column 'a': a value is required"):
        conform(arrow_reader(b=[1]), shape).read_all()
