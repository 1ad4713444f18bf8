from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from governance.datasets.lineage import SourceDataset, tier_for
from governance.datasets.view_sql import tables_of
from governance.refusals import Invalid

TIERS = ["bronze", "silver", "gold"]


def sources(*pairs):
    return [SourceDataset(uuid4(), name, tier) for name, tier in pairs]


@pytest.mark.parametrize(
    ("name", "explicit", "above", "tier"),
    [
        ("bronze_x", "gold", [("a", "silver")], "gold"),
        ("gold_x", None, [("a", "silver"), ("b", "gold")], "silver"),
        ("x", None, [("gold_a", None), ("plain", None)], "gold"),
        ("x", None, [("gold_a", "bronze")], "bronze"),
        ("Silver_x", None, [("plain", None)], "silver"),
        ("golden", None, [], None),
    ],
)
def test_tier_is_explicit_then_inherited_then_named(name, explicit, above, tier):
    assert tier_for(name, explicit, sources(*above)) == tier


@settings(derandomize=True)
@given(st.lists(st.sampled_from(TIERS), min_size=1), st.sampled_from(["x", "gold_x"]))
def test_output_is_never_better_than_its_worst_source(tiers, name):
    tier = tier_for(name, None, sources(*(("s", tier) for tier in tiers)))
    assert tier == min(tiers, key=TIERS.index)


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("SELECT 1", ""),
        ("SELECT * FROM a JOIN s.b ON true, c.s.d, a", "a s.b c.s.d"),
        ("WITH a AS (FROM b), c AS (FROM a) FROM C", "b"),
        ("WITH a AS (FROM a) FROM a", "a"),
        ("WITH a AS (FROM b), b AS (SELECT 1) FROM a", "b"),
        ("WITH a AS (SELECT 1) FROM s.a", "s.a"),
        ("WITH RECURSIVE r AS (FROM a UNION ALL FROM r) FROM r", "a"),
        ("SELECT * FROM (WITH a AS (SELECT 1) FROM a) x, a", "a"),
        ("WITH t AS (FROM a) SELECT * FROM t UNION SELECT * FROM t", "a"),
        ("SELECT (SELECT max(x) FROM a) FROM b WHERE y IN (FROM c)", "a b c"),
        ("SELECT 'FROM a' FROM b -- JOIN c", "b"),
        ("SELECT * FROM range(3), unnest([1])", ""),
        ("SELECT * FROM (PIVOT a ON y USING sum(x))", "a"),
    ],
)
def test_a_views_tables_exclude_its_ctes(sql, tables):
    assert {".".join(name) for name in tables_of(sql)} == set(tables.split())


@pytest.mark.parametrize(
    "sql",
    ["DROP TABLE a", "FROM a; FROM b", "SELECT * FROM", "SELECT 'a", "(" * 5000, "SELECT 1 INTO t"],
    ids=range(6),
)
def test_a_view_is_one_query_that_parses(sql):
    with pytest.raises(Invalid):
        tables_of(sql)
