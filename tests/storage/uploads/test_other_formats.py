import io
import json
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from storage.errors import BadRequest, OverLimit
from storage.uploads.limits import MAX_CELL_LENGTH, MIB
from storage.uploads.options import NeedsOption
from tests.storage.uploads.reading import read

RECORDS = [
    {"id": 2**62 + 1, "zip": "01234", "day": "2024-01-31", "legs": [{"miles": 1.5}]},
    {"id": 2, "zip": None, "day": None, "legs": []},
]
LINES = "\n".join(map(json.dumps, RECORDS))


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def repacked(content, change):
    with zipfile.ZipFile(io.BytesIO(content)) as old:
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, change(old.read(name)) if "sheet1" in name else old.read(name))
        return file.getvalue()


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
        json.dumps(RECORDS),
        "// exported\n" + json.dumps(RECORDS, indent=2),
        f"```json\n{LINES}\n```\n",
    ],
    ids=["lines", "windows", "array", "comment", "fence"],
)
def test_json_is_read_however_it_is_framed(content):
    table = read(content)
    assert (table.rows, table.types["day"]) == (RECORDS, "date")


def test_json_keeps_late_keys_mixed_values_and_every_digit():
    table = read('{"a": 1, "n": 9007199254740993}\n{"a": {"b": [1.10]}, "n": 0.5, "late": true}')
    assert table.rows == [
        {"a": "1", "n": "9007199254740993.0", "late": None},
        {"a": '{"b":[1.10]}', "n": "0.5", "late": True},
    ]
    assert "a number on line 1 and a struct on line 2" in table.notes


def test_json_rows_may_straddle_the_chunks_that_are_read():
    records = [{"n": n, "text": "é" * 100_003} for n in range(12)]
    assert read(json.dumps(records, ensure_ascii=False)).rows == records


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (LINES + '\n{"id": oops}\n' + LINES, "Line 3 is not valid JSON"),
        (json.dumps(RECORDS)[:-1], "expected a comma or the array's end, found the end"),
        ("[1, 2]", "expected an object"),
        ('{"a": 1, "a": 2}', "Line 1: an object has the same key twice"),
        ('{"a":' * 20 + "1" + "}" * 20, "nested more than 8"),
    ],
    ids=range(5),
)
def test_broken_json_is_refused_with_its_line(content, words):
    with pytest.raises(BadRequest, match=words):
        read(content)


@pytest.mark.parametrize("mac", [False, True])
def test_a_workbook_gives_the_values_that_its_cells_show(mac):
    book = workbook(
        ["Sales"],
        [],
        [None, "zip", "price", "day", "at", "clock", "took", "ok"],
        [None, 501, 1.234, date(2024, 1, 31), datetime(2024, 1, 31), time(9), timedelta(1), True],  # noqa: DTZ001
        [None, 99501, "#DIV/0!", "2024-02-01", None, None, None, False],
        [None, "Total", 1.234],
    )
    book.active["B4"].number_format = "00000"
    if mac:
        book.epoch = CALENDAR_MAC_1904
    understated = repacked(saved(book), lambda xml: xml.replace(b'ref="A1:H6"', b'ref="A1:B2"'))
    table = read(understated, decimal="comma")
    assert [list(row.values()) for row in table.rows] == [
        ["00501", 1.234, "2024-01-31", "2024-01-31T00:00:00", "09:00:00", "24:00:00", True],
        ["99501", None, "2024-02-01", None, None, None, False],
    ]
    assert "line 5 has '#DIV/0!'" in table.notes
    assert "Line 6 ('Total, 1.234') was skipped" in table.notes


def test_only_one_of_several_filled_sheets_is_read_and_the_user_says_which():
    book = workbook(["a"], [1])
    book.create_sheet("Empty")
    assert read(saved(book)).rows == [{"a": 1}]
    book.create_sheet("Notes").append(["b"])
    with pytest.raises(NeedsOption, match=r"has 'Sheet', 'Notes'\. Set sheet"):
        read(saved(book))
    assert read(saved(book), sheet="Notes").types == {"b": "string"}
    with pytest.raises(NeedsOption, match="no sheet 'notes'"):
        read(saved(book), sheet="notes")


def test_a_workbook_that_is_unfinished_damaged_or_overblown_is_refused():
    with pytest.raises(BadRequest, match="Cell A2 has a formula that was never calculated"):
        read(saved(workbook(["a"], ["=1+1"])))
    sound = saved(workbook(["a"], [1]))
    for damaged in (sound[:-100], repacked(sound, lambda xml: xml[:-200])):
        with pytest.raises(BadRequest, match="damaged"):
            read(damaged)
    with pytest.raises(OverLimit, match="200 times"):
        read(repacked(sound, lambda xml: xml + b" " * 33 * MIB))


def test_parquet_keeps_its_values_in_the_types_that_a_table_has():
    columns = {
        "n": pa.array([2**64 - 1], pa.uint64()),
        "kind": pa.array(["a"]).dictionary_encode(),
        "text": pa.array(["b"], pa.large_string()),
        "at": pa.array([1000], pa.timestamp("ns", "Europe/Paris")),
        "tags": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "none": pa.nulls(1),
    }
    [row] = read(parquet(pa.table(columns))).rows
    at = "1970-01-01T00:00:00.000001+00:00"
    assert list(row.values()) == [str(2**64 - 1), "a", "b", at, {"k": 1}, None]


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (pa.array([1], pa.timestamp("ns")), {}, "does not fit timestamp"),
        (pa.array([1], pa.duration("s")), {}, "'x' is of type duration"),
        (pa.array(["x" * (MAX_CELL_LENGTH + 1)]), {}, "has a value of over"),
        (pa.array(["x" * MIB] * 33), {"use_dictionary": False, "compression": "zstd"}, "200 times"),
    ],
    ids=range(4),
)
def test_parquet_that_would_be_altered_or_is_over_a_limit_is_refused(values, options, words):
    with pytest.raises(BadRequest, match=words):
        read(parquet(pa.table({"x": values}), **options))


def test_parquet_that_is_cut_short_is_refused():
    with pytest.raises(BadRequest, match="not valid Parquet"):
        read(parquet(pa.table({"x": [1]}))[:-9])
