"""Whatever the columns and the question, the two substrates give one answer."""

from itertools import count

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from governance.door.v1 import to_records
from storage.errors import BadRequest
from storage.rows.shape import Shape
from tests.storage.rows.examples import EVERY_ROW, EVERY_SHAPE, PRIMITIVES, seeded, values

NAMES = {f"c{i}": kind for i, kind in enumerate(PRIMITIVES)}
NESTED = [c.to_json() for c in EVERY_SHAPE.columns if not isinstance(c.type, str)]
SHAPE = Shape.parse([{"name": name, "type": kind} for name, kind in NAMES.items()] + NESTED)
ROWS = st.lists(
    st.fixed_dictionaries({c.name: values(c.type) for c in SHAPE.columns}), min_size=2, max_size=5
)


def both(estate, shape, name="t"):
    return [
        estate.open(estate.create(f"{name}_{side}", storage_backend=side, shape=shape))
        for side in ("postgres", "iceberg")
    ]


def literal(value):
    return "'{}'".format(value.replace("'", "''")) if isinstance(value, str) else str(value)


def answer(ask, handle):
    """As text, since NaN is not equal to itself. A refusal is an answer too."""
    try:
        return [orjson.dumps(row) for row in to_records(ask(handle).rows)]
    except BadRequest as error:
        return str(error)


def measures(column):
    functions = ["count", "count_distinct"]
    if isinstance(column.type, str):
        functions += ["min", "max"]
        if column.type.startswith(("int", "long", "float", "double", "decimal")):
            functions += ["avg"] if column.type == "long" else ["avg", "sum"]
    return [f"{function}({column.name})" for function in functions]


@st.composite
def filters(draw, rows):
    name = draw(st.sampled_from(list(NAMES)))
    found = [literal(row[name]) for row in rows if row[name] is not None]
    if not found:
        return f"{draw(st.sampled_from(SHAPE.names))} IS NULL".replace("struct", '"struct"')
    one, other = draw(st.sampled_from(found)), draw(st.sampled_from(found))
    tests = [f"{sign} {one}" for sign in ("=", "!=", "<", "<=", ">", ">=")]
    tests += [f"IN ({one}, {other})", f"BETWEEN {one} AND {other}", "IS NULL"]
    return f"{draw(st.sampled_from(['', 'NOT']))} {name} {draw(st.sampled_from(tests))}"


@pytest.mark.slow
def test_any_rows_give_the_same_reads_and_aggregates(estate):
    numbers, answered = count(), []

    @seeded(5)
    @given(ROWS, st.data())
    def check(records, data):
        postgres, iceberg = both(estate, SHAPE, f"t{next(numbers)}")
        postgres.append(records)
        for part in (records[1:], records[:1]):  # another order, in files that can be pruned
            iceberg.append(part)
        rows = to_records(postgres.read().rows)
        for _ in range(8):
            where = data.draw(filters(rows))
            left, right = (
                answer(lambda h, w=where: h.read(where=w), h) for h in (postgres, iceberg)
            )
            assert sorted(left) == sorted(right), where
            answered.append(isinstance(left, list) and 0 < len(left) < len(rows))
        key, *measured = data.draw(st.permutations(SHAPE.columns))[:4]
        asked = [each for column in measured for each in measures(column)]
        left, right = (
            answer(lambda h: h.aggregate(asked, group_by=[key.name]), h)
            for h in (postgres, iceberg)
        )
        assert left == right

    check()
    assert sum(answered) > 5


@pytest.mark.slow
def test_every_type_is_read_filtered_and_measured_alike(estate):
    handles = both(estate, EVERY_SHAPE)
    for handle in handles:
        for part in (EVERY_ROW[:1], EVERY_ROW[1:]):
            handle.append(part)
        assert to_records(handle.read().rows) == EVERY_ROW
    for column in EVERY_SHAPE.columns:
        name, first = '"{}"'.format(column.name.replace('"', '""')), EVERY_ROW[0][column.name]
        nested = not isinstance(column.type, str)
        where = f"{name} IS NOT NULL" if nested else f"{name} = {literal(first)}"
        held = [row[column.name] for row in EVERY_ROW]
        expected = [{column.name: v} for v in held if (v is not None if nested else v == first)]
        for handle in handles:
            assert to_records(handle.read(columns=[column.name], where=where).rows) == expected
        left, right = (answer(lambda h, c=column: h.aggregate(measures(c)), h) for h in handles)
        assert isinstance(left, list)
        assert left == right
    left, right = (
        answer(lambda h: h.aggregate(["count"], group_by=EVERY_SHAPE.names), h) for h in handles
    )
    assert (len(left), left) == (8, right)


def test_a_widened_float_stays_the_same_number_on_both(estate):
    shape = Shape.parse([{"name": "x", "type": "float"}, {"name": "n", "type": "int"}])
    for handle in both(estate, shape):
        handle.append([{"x": 0.1, "n": 1}, {"n": 2}])
        handle.evolve([{"name": "x", "type": "double"}, {"name": "n", "type": "long"}])

        assert to_records(handle.read(where="x > 0.1 AND n < 5000000000").rows) == [
            {"x": 0.10000000149011612, "n": 1}
        ]
