from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.errors import BadValue
from storage.rows.codec import from_json_lines
from storage.rows.compare import RowDiff, compare, count_key_faults, digest
from tests.storage.rows.examples import (
    EVERY_ROW,
    EVERY_SHAPE,
    EVERY_TYPE,
    arrow_reader,
    list_of,
    map_of,
    reader_of,
    seeded,
    shape_of,
)

KEYED = shape_of("id", "part", id="long", part="string", value="double").relaxed()
UNKEYED = shape_of(id="long", part="string", value="double")
rows = st.lists(
    st.fixed_dictionaries(
        {
            "id": st.sampled_from([1, 2, 3, 10, None]),
            "part": st.sampled_from(["a", "A", "", None]),
            "value": st.sampled_from([0.0, "-0.0", "NaN", None]),
        }
    ).map(lambda row: dict(sorted(row.items()))),
    max_size=8,
)


def compared(left, right, shape, **options):
    return compare(reader_of(left, shape), reader_of(right, shape), shape, **options)


def verdicts(left, right):
    """For each row of the left side."""

    def verdict(row):
        key = row["id"], row["part"]
        mine, theirs = ([r for r in side if (r["id"], r["part"]) == key] for side in (left, right))
        if None in key:
            return "null"
        if len(mine) > 1 or len(theirs) > 1:
            return "repeated"
        return "only" if not theirs else "equal" if theirs == mine else "different"

    return [verdict(row) for row in left]


@pytest.mark.slow
@seeded(100)
@given(rows, rows)
def test_matching_by_key_agrees_with_a_plain_model(left, right):
    told, expected = defaultdict(list), defaultdict(list)
    result = compared(left, right, KEYED, on_left=lambda v, positions: told[v].extend(positions))
    ours, theirs = Counter(verdicts(left, right)), Counter(verdicts(right, left))
    assert (result.equal, result.different) == (ours["equal"], ours["different"])
    assert (result.only_left, result.only_right) == (ours["only"], theirs["only"])
    assert result.null_keys == ours["null"] + theirs["null"]
    assert result.repeated_keys == ours["repeated"] + theirs["repeated"]
    assert result.identical == (set(ours + theirs) <= {"equal"})
    assert len(result.samples) == len(left) + len(right) - result.equal - result.different
    names = {"only": "only_left", "null": "bad_key", "repeated": "bad_key"}
    for position, verdict in enumerate(verdicts(left, right)):
        if verdict != "equal":
            expected[names.get(verdict, verdict)].append(position)
    assert told == expected
    alone = Counter(verdicts(left, []))
    assert count_key_faults(reader_of(left, KEYED), KEYED) == (alone["null"], alone["repeated"])


@pytest.mark.slow
@seeded(60)
@given(rows, rows)
def test_rows_with_no_identity_are_compared_as_multisets(left, extra):
    right = left[:2:-1] + extra + left[:1]
    ours, theirs = Counter(map(str, left)), Counter(map(str, right))
    result = compared(left, right, UNKEYED)
    assert result.equal == (ours & theirs).total()
    assert Counter(str(s.left) for s in result.samples if not s.right) == ours - theirs
    assert (result.only_left, result.only_right) == (
        (ours - theirs).total(),
        (theirs - ours).total(),
    )
    digests = {digest(reader_of(side, UNKEYED), UNKEYED) for side in (left, left[::-1], right)}
    assert len(digests) == (1 if ours == theirs else 2)


def test_samples_are_the_first_of_each_verdict_in_key_order():
    shape = shape_of("id", id="long", a="string", b="date")
    left = [{"id": i, "a": "x", "b": None} for i in (10, 9, 2, 1)]
    right = [{"id": 10, "a": "y"}, {"id": 9, "a": "y"}, {"id": 2, "a": "x"}]
    assert compared(left, right, shape, sample=1).samples == (
        RowDiff("only_left", {"id": 1}, left[3], None, ()),
        RowDiff("equal", {"id": 2}, left[2], left[2], ()),
        RowDiff("different", {"id": 9}, left[1], {**left[1], "a": "y"}, ("a",)),
    )


def test_every_type_equals_itself():
    result = compared(EVERY_ROW, EVERY_ROW[::-1], EVERY_SHAPE)
    assert result.identical
    assert [sample.right for sample in result.samples] == EVERY_ROW


@pytest.mark.parametrize(("kind", "values"), EVERY_TYPE.values(), ids=EVERY_TYPE)
def test_no_two_values_of_a_type_have_one_digest(kind, values):
    shape = shape_of(a=kind)
    digests = {digest(reader_of([{"a": value}], shape), shape) for value in [*values, None]}
    assert len(digests) == len(values) + 1


@pytest.mark.parametrize("name", [n for n in list(EVERY_TYPE)[:15] if n not in ("float", "double")])
def test_every_type_that_may_be_a_key_matches(name):
    kind, values = EVERY_TYPE[name]
    keys = [{"a": value} for value in values]
    assert compared(keys, keys[::-1], shape_of("a", a=kind)).equal == len(keys)


def test_text_cannot_pass_for_a_null_or_for_its_neighbour():
    left = [{"a": "x,1:y", "b": ""}, {"a": "~", "b": "~"}]
    right = [{"a": "x", "b": "y,0:"}, {"a": None, "b": None}]
    assert compared(left, right, shape_of(a="string", b="string")).equal == 0


def test_the_order_of_a_map_does_not_count_and_that_of_a_list_does():
    maps, lists = shape_of(a=map_of("string", "int")), shape_of(a=list_of("int"))
    assert compared([{"a": {"x": 1, "y": 2}}], [{"a": {"y": 2, "x": 1}}], maps).identical
    assert not compared([{"a": [1, 2]}], [{"a": [2, 1]}], lists).identical


def test_a_null_in_a_required_key_is_reported_not_raised():
    shape = shape_of("id", id="long")
    result = compare(arrow_reader(id=[1, None]), arrow_reader(id=[1, None]), shape)
    assert (result.equal, result.null_keys, result.identical) == (1, 2, False)


def test_positions_and_samples_hold_across_batches():
    ids, told = pa.arange(0, 150_000), []
    result = compare(
        arrow_reader(id=ids),
        arrow_reader(id=ids[:-1]),
        shape_of("id", id="long"),
        on_left=lambda *call: told.append(call),
    )
    assert told == [("only_left", [149_999])]
    assert result.samples[-1].left == {"id": 149_999}


def test_a_readers_error_arrives_as_it_was_raised():
    with pytest.raises(BadValue, match="row 1"):
        compare(reader_of([], KEYED), from_json_lines([b'{"id": 1.5}'], KEYED), KEYED)


def test_comparisons_on_several_threads_do_not_mix():
    def count(size):
        return compared([{"id": 1}] * size, [], UNKEYED).only_left

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(20))) == list(range(20))
