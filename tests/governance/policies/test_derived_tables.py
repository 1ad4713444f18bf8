"""A table that an exempt principal derives shows a bound one no more than its source does."""

import pytest

from governance.models import Dataset
from governance.refusals import PolicyBound
from tests.governance.policies.people import ROWS, SHAPE, people, protect, query, reader, seen, tag
from tests.support.estate import refusal
from tests.support.legacy import decide

MASKED = ["****0001", "****0002", "****0003", "****0004"]
CLOSED = object()


def derive(estate, select, principal=None, create="CREATE TABLE made"):
    answer = query(estate, principal or estate.app, f"{create} AS {select}")
    assert answer.status_code == 200, answer.content
    return Dataset.objects.live().get(id=answer.json()["created"]["id"])


def each_shows(estate, analyst, cases):
    for number, (select, shown) in enumerate(cases.items()):
        made = derive(estate, select, create=f"CREATE TABLE made_{number}")
        if shown is CLOSED:
            with pytest.raises(PolicyBound, match="read nothing there"):
                seen(analyst, made)
        else:
            assert sorted((row["x"] for row in seen(analyst, made)), key=str) == shown, select


@pytest.mark.slow
@pytest.mark.parametrize("by_tag", [False, True])
def test_a_copy_keeps_the_mask_and_what_is_computed_from_it_is_null(estate, by_tag):
    table, analyst = people(estate), reader(estate)
    tag(estate, table, "pii", "ssn")
    protect(
        estate, mask="last4", **{"tag": "pii"} if by_tag else {"dataset": table, "column": "ssn"}
    )
    query(estate, estate.app, "CREATE VIEW renamed AS SELECT id, ssn AS code FROM people")
    cases = {
        "SELECT id, SSN AS x FROM people": MASKED,
        "WITH c AS (SELECT * FROM renamed) SELECT code AS x FROM c": MASKED,
        "SELECT x FROM made_0": MASKED,
        "SELECT reverse(ssn) AS x FROM people": [None] * 4,
        "SELECT (SELECT max(ssn) FROM people) AS x": [None],
        "SELECT p::text AS x FROM people p": [None] * 4,
        "SELECT 'a' AS x UNION ALL SELECT ssn FROM people": [None] * 5,
        "SELECT id AS x FROM people": [1, 2, 3, 4],
    }
    each_shows(estate, analyst, cases)


@pytest.mark.slow
def test_a_filter_passes_where_each_row_keeps_its_tested_values_and_else_closes(estate):
    table, analyst = people(estate), reader(estate)
    people(estate, "other")
    tag(estate, table, "hr")
    protect(estate, tag="hr", filter="region = 'EU'")
    cases = {
        "SELECT id AS x, region AS area, 'EU' AS region FROM people": [1, 3],
        "SELECT region, count(*) AS x FROM people GROUP BY region": [2],
        "SELECT p.region, o.id AS x FROM people p JOIN other o ON o.id = p.id + 1": [2, 4],
        "SELECT id AS x, 'EU' AS region FROM people": CLOSED,
        "SELECT o.region, p.id AS x FROM people p, other o": CLOSED,
        "SELECT region, lead(ssn) OVER (ORDER BY id) AS x FROM people": CLOSED,
        "SELECT region, (SELECT max(ssn) FROM people) AS x FROM people": CLOSED,
        "WITH c AS (FROM people) SELECT a.region, b.ssn AS x FROM c a, c b": CLOSED,
    }
    each_shows(estate, analyst, cases)


def test_a_bound_principals_own_table_is_not_masked_twice(estate):
    table, analyst = people(estate), reader(estate)
    protect(estate, dataset=table, column="ssn", mask="hash", filter="region = 'EU'")

    made = derive(estate, "SELECT ssn FROM people ORDER BY id", analyst)

    assert seen(analyst, made) == seen(analyst, table, columns=["ssn"])


def test_a_table_that_names_its_sources_takes_their_policies_until_a_decision(estate):
    table, analyst = people(estate), reader(estate)
    protect(estate, dataset=table, column="ssn", mask="null", filter="id = 1")
    made = estate.create("made", shape=SHAPE, producer="transform", sources=(table.id,))
    estate.append(made, ROWS)
    assert seen(analyst, made) == [ROWS[0] | {"ssn": None}]

    decide(estate, "remove-policy", workspace="east", name="private", object=made.id)

    assert (seen(analyst, made), len(seen(analyst, table))) == (ROWS, 1)


@pytest.mark.slow
def test_rows_replace_only_those_of_a_table_that_has_their_policies(estate):
    table, analyst = people(estate), reader(estate)
    people(estate, "open")
    protect(estate, dataset=table, column="ssn", mask="last4", filter="region = 'EU'")
    made = derive(estate, "FROM people")

    derive(estate, "FROM people WHERE id > 1", create="CREATE OR REPLACE TABLE made")

    assert [row["ssn"] for row in seen(analyst, made)] == ["****0003"]
    for principal, statement in [
        (estate.app, "open AS FROM people"),
        (estate.app, "made AS SELECT *, ssn AS copy FROM people"),
        (estate.app, "people AS SELECT id, ssn, 'EU' AS region FROM people"),
        (analyst, "people AS FROM people"),
    ]:
        answer = query(estate, principal, f"CREATE OR REPLACE TABLE {statement}")
        assert refusal(answer) == (403, "policy-bound"), statement
