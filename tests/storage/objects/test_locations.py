import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storage.errors import BadRequest
from storage.objects import contains, overlaps
from storage.objects.locations import parse

TABLE = "s3://lake/prod/t"
paths = st.lists(st.sampled_from(["a", "ab", "b", "a.b", "é", "x=1%2F2"]), max_size=4)


@pytest.mark.parametrize("prefix", [TABLE, f"{TABLE}/", "s3://lake", "s3://lake/"])
@pytest.mark.parametrize("rest", ["", "/", "/data/day=2026-01-01/a b.parquet", "/..data"])
def test_a_prefix_holds_itself_and_what_is_below_it(prefix, rest):
    assert contains(prefix, TABLE + rest)


@pytest.mark.parametrize(
    "location", [f"{TABLE}2/f", f"{TABLE}.bak", "s3://lake/prod", "s3://lake2/prod/t/f"]
)
def test_a_prefix_holds_neither_its_siblings_nor_its_parent(location):
    assert not contains(TABLE, location)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        (f"{TABLE}/../u/f", "'..' segment"),
        (f"{TABLE}/./f", "'..' segment"),
        (f"{TABLE}/%2E%2e/u", "'..' segment"),
        (f"{TABLE}//f", "empty segment"),
        (f"{TABLE}//", "empty segment"),
        ("s3://lake//", "empty segment"),
        (f"{TABLE}/..\\u", "character"),
        (f"{TABLE}/..#f", "character"),
        (f"{TABLE}/f\n", "character"),
        (f"{TABLE}/\ud800", "character"),
        (f"{TABLE}/{'é' * 512}", "1024 bytes"),
        ("file:///prod/t", "s3://bucket/key"),
        ("s3://other@lake/prod/t", "s3://bucket/key"),
        ("", "s3://bucket/key"),
    ],
    ids=ascii,
)
def test_a_malformed_location_is_inside_nothing_and_never_called_disjoint(location, cause):
    assert not contains(TABLE, location)
    assert not contains(location, location)
    with pytest.raises(BadRequest, match=cause):
        overlaps(TABLE, location)


@settings(derandomize=True)
@given(paths, paths)
def test_containment_agrees_with_the_stores_own_prefix_match(one, other):
    first, second = ("".join(f"{part}/" for part in path) for path in (one, other))
    a, b = f"s3://lake/{first}", f"s3://lake/{second}".removesuffix("/")

    assert parse(a).prefix == first
    assert contains(a, b) == second.startswith(first)
    assert overlaps(a, b) == overlaps(b, a) == (contains(a, b) or contains(b, a))
