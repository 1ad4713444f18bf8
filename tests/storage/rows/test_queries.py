"""Filters, aggregates and exports, against answers worked out another way."""

import csv
import io
import math
from decimal import Decimal
from fractions import Fraction
from itertools import groupby

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.errors import BadRequest, StoreUnavailable
from storage.rows import aggregates
from storage.rows.aggregates import MAX_GROUPS, Aggregation, TooManyGroups
from storage.rows.codec import from_records, to_records
from storage.rows.exports import FORMATS, export
from storage.rows.formats import read_body
from storage.tables.selection import Selection
from tests.storage.rows.examples import (
    EVERY_ROW,
    EVERY_SHAPE,
    records_of,
    seeded,
    shape_of,
    struct_of,
)

SHAPE = shape_of(n="int", x="double", price="decimal(5,2)", s="string", at=struct_of("y", y="int"))
ROWS = [
    {"n": 1, "x": 0.1, "price": "0.10", "s": "it's", "at": {"y": 1}},
    {"n": -2, "x": "NaN", "price": "7.00", "s": "a_b"},
    {},
]


def batches(records, shape):
    return from_records(records, shape).to_batches()


def measured(records, shape, *measures, group_by=()):
    return to_records(Aggregation(shape, measures, group_by).over(batches(records, shape)))


@pytest.mark.parametrize(
    ("where", "places"),
    [
        ("price = 0.1 AND x = 0.1", [0]),
        ("price IN (7, '0.10') AND NOT (n = -2)", [0]),
        ("n NOT IN (1, 5)", [1]),
        ("n NOT BETWEEN 0 AND 5 OR s = 'it''s'", [0, 1]),
        ("x = 'NaN'", [1]),
        ("x > -1e3", [0]),
        ("starts_with(s, 'a_')", [1]),
        ('"at".y IS NULL', [1, 2]),
        ("at.y IS NOT NULL", [0]),
        ("true", [0, 1, 2]),
        (" OR ".join(["n=1"] * 1000), [0]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_filter_picks_these_rows(where, places):
    selection = Selection(SHAPE, ["n"], where)
    [batch] = batches(ROWS, SHAPE)

    assert selection.pick(batch, pa.arange(0, 3))[1].to_pylist() == places


@pytest.mark.parametrize(
    "where",
    [
        *("", "n", "n =", "n = 1; n = 2", "n = 1 n", "n = x", "n = NULL", "n + 1 = 2", "N = 1"),
        *("n = 1.5", "n < 3000000000", "price > 0.001", "s = 1", "at = 1", "n IN ()", "s = 'a"),
        *("n IN (SELECT 1)", "x < 'Infinity'", "n = 1e999999999999999999999", "f(n).y = 1"),
        "(" * 2000 + "n = 1" + ")" * 2000,
        "n = 1" + " " * 8000,
    ],
    ids=lambda where: where[:30],
)
def test_a_filter_that_is_unclear_or_would_be_rounded_is_refused(where):
    with pytest.raises(BadRequest):
        Selection(SHAPE, None, where)


@seeded(25)
@given(st.lists(st.tuples(st.floats(-1e300, 1e300), st.integers(-(10**37), 10**37)), max_size=8))
def test_sums_and_averages_are_exact(pairs):
    shape = shape_of(x="double", d="decimal(38,3)")
    records = [{"x": x, "d": f"{units}e-3"} for x, units in pairs]

    [found] = measured(records, shape, "sum(x)", "avg(x)", "sum(d)")

    if not pairs:
        assert set(found.values()) == {None}
        return
    assert float(found["sum(x)"]) == math.fsum(x for x, _ in pairs)
    assert float(found["avg(x)"]) == float(sum(Fraction(x) for x, _ in pairs) / len(pairs))
    assert Decimal(found["sum(d)"]) == Decimal(f"{sum(units for _, units in pairs)}e-3")


def test_groups_are_in_order_and_nulls_are_a_group_but_not_a_value():
    asked = ("count", "count(s)", "count_distinct(s)", "min(s)", "max(x)", "sum(x)", "avg(price)")

    found = measured(ROWS + ROWS[:1], SHAPE, *asked, group_by=["n"])

    assert [list(row.values()) for row in found] == [
        [-2, 1, 1, 1, "a_b", "NaN", "NaN", 7.0],
        [1, 2, 2, 1, "it's", 0.1, 0.2, 0.1],
        [None, 1, 0, 0, None, None, None, None],
    ]
    assert measured([], SHAPE, *asked, group_by=["n"]) == []


def test_groups_carry_on_across_batches_up_to_the_limit():
    shape = shape_of(n="long")
    many = [pa.record_batch({"n": [n, 0] * 20_000}) for n in (5, 3, 5)]
    found = Aggregation(shape, ["count"], ["n"]).over(many)

    assert found.to_pydict() == {"n": [0, 3, 5], "count": [60_000, 20_000, 40_000]}
    with pytest.raises(TooManyGroups):
        measured([{"n": n} for n in range(MAX_GROUPS + 1)], shape, "count", group_by=["n"])
    with pytest.raises(BadRequest, match="too large for a long"):
        measured([{"n": 2**62}] * 2, shape, "sum(n)")


@seeded(25)
@given(st.lists(st.tuples(st.sampled_from([None, "", "a", "é"]), st.floats() | st.none())))
def test_doubles_of_any_size_are_measured_as_python_does_across_queries(pairs):
    schema = (shape := shape_of(key="string", x="double")).arrow
    rows = pa.RecordBatch.from_pylist([{"key": key, "x": x} for key, x in pairs], schema)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(aggregates, "ROWS_PER_QUERY", 4)
        found = Aggregation(shape, ["count(x)", "avg(x)", "max(x)"], ["key"]).over([rows])

    expected = []
    for key, group in groupby(sorted(pairs, key=lambda p: (p[0] is None, p[0])), lambda p: p[0]):
        xs = [x for _, x in group if x is not None]
        special = sum(x for x in xs if not math.isfinite(x))
        average = (special or float(sum(map(Fraction, xs)) / len(xs))) if xs else None
        greatest = max(xs, key=lambda x: (math.isnan(x), x)) + 0.0 if xs else None
        expected.append((key, len(xs), average, greatest))
    assert repr([tuple(row.values()) for row in found.to_pylist()]) == repr(expected)


def test_every_nan_is_one_group_and_the_two_zeros_are_two():
    keys = [math.nan, 0.0, None, -math.inf, -0.0, -math.nan, -1.5, 2.0]
    found = Aggregation(SHAPE, ["count"], ["x"]).over([pa.record_batch({"x": keys})])

    assert repr(found["x"].to_pylist()) == "[-inf, -1.5, -0.0, 0.0, 2.0, nan, None]"
    assert found["count"].to_pylist() == [1, 1, 1, 1, 1, 2, 1]


def test_too_many_groups_are_refused_though_no_one_query_has_them(monkeypatch):
    monkeypatch.setattr(aggregates, "ROWS_PER_QUERY", MAX_GROUPS)
    with pytest.raises(TooManyGroups):
        measured([{"n": n} for n in range(MAX_GROUPS + 1)], SHAPE, "count", group_by=["n"])


@pytest.mark.parametrize("name", ["arrow", "raw-csv", "jsonl", "parquet"])
def test_an_export_reads_back_whole_and_a_failed_one_does_not_read(name):
    def read(body):
        return records_of(read_body(io.BytesIO(body), FORMATS[name].media_type, EVERY_SHAPE))

    def failing():
        yield pa.concat_batches(batches(EVERY_ROW[:-1], EVERY_SHAPE))
        raise StoreUnavailable

    for records in (EVERY_ROW[:-1], []):
        whole = export(EVERY_SHAPE.arrow, batches(records, EVERY_SHAPE), name)
        assert read(b"".join(whole)) == records
    sent = []
    with pytest.raises(StoreUnavailable):
        sent.extend(export(EVERY_SHAPE.arrow, failing(), name))
    with pytest.raises(BadRequest):
        read(b"".join(sent))


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    shape = shape_of(**{"=name": "string", "n": "int"})
    texts = ["=1+1", " +1", "-2", "@a", "\tb", "a=b"]
    body = export(shape.arrow, batches([{"=name": t, "n": -1} for t in texts], shape), "csv")

    header, *rows = csv.reader(io.StringIO(b"".join(body).decode()))

    assert header == ["'=name", "n"]
    assert rows == [[f"'{text}", "-1"] for text in texts[:-1]] + [["a=b", "-1"]]
