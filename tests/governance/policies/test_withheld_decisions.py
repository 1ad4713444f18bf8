"""A bound reader learns nothing of the rows from a decision that counts them."""

import re

import pytest

from governance.datasets.commits import table_of
from governance.decisions import costs, guard_runs, proposals
from governance.maintenance.erasure.rows import Traces
from governance.models import Decision, Notice, WithheldFilter
from tests.admin.factories import client_of, url
from tests.governance.policies.people import ROWS, SUBSTRATES, people, protect
from tests.support.cleanup import finish
from tests.support.estate import refusal
from tests.support.legacy import proposal

REAL, WRONG = ROWS[0]["ssn"], "secret-0009"
VARYING = re.compile(
    r"<time.*?</time>|term-\w+|[0-9a-f]{8}-[0-9a-f-]{27}|withheld(:|%3A)\w{32}|secret-000\d"
    r"|\d{4}-\d\d-\d\d[T ][\d:.]+|\d\d:\d\d(:\d\d)?|value=\"[^\"]{32,}\"|\w{64}|nonce=\"[^\"]*\""
)


@pytest.fixture
def table(estate, settings, request):
    """Of those with a role, only the second owner is exempt."""
    settings.NOTIFY = {"owners": "http://127.0.0.1:1/"}  # No worker runs, so nothing is sent.
    estate.api(estate.second_owner)
    table = people(estate, storage_backend=getattr(request, "param", "iceberg"))
    exempt = [estate.app, estate.second_owner]
    protect(estate, dataset=table, column="ssn", mask="hash", exempt=exempt)
    return table


def erasure(estate, table, value, actor=None):
    return proposal(estate, "erase-rows", actor=actor, object=table.id, filter=f"ssn = '{value}'")


def told(estate, reader, decision):
    """All that the reader is shown of it, without ids, times and the filter's own value."""
    api, console, id_ = estate.api(reader), client_of(reader), str(decision.id)
    listed = [each for each in api.get("/decisions").json()["results"] if each["id"] == id_]
    pages = [url("decision", decision), url("decision-live", decision)]
    rows = console.get(url("decisions")).content.decode().split("<tr")
    lines = console.get(url("decisions") + "?export").getvalue().decode().splitlines()
    answers = [
        api.get(f"/decisions/{id_}").json(),
        listed,
        api.get("/audit", subject_id=id_).json(),
        list(Notice.objects.filter(data__decision=id_).values_list("text", "data")),
        *(console.get(each).content.decode().partition("<main")[2] for each in pages),
        next(each.partition("</tr>")[0] for each in rows if id_ in each and "<td" in each),
        next(each for each in lines if id_ in each),
    ]
    return VARYING.sub("", "\n".join(map(str, answers))).splitlines()


def assert_alike_only_when_bound(estate, one, other):
    for reader in (estate.operator, estate.owner, estate.viewer):
        assert told(estate, reader, one) == told(estate, reader, other)
    assert told(estate, estate.second_owner, one) != told(estate, estate.second_owner, other)


@pytest.mark.slow
@pytest.mark.parametrize("table", SUBSTRATES, indirect=True)
def test_an_erasure_that_matches_reads_as_one_that_does_not(estate, table):
    both = erasure(estate, table, WRONG), erasure(estate, table, REAL)
    assert_alike_only_when_bound(estate, *both)

    estate.append(table, [ROWS[0] | {"id": 9}])
    assert_alike_only_when_bound(estate, *both)

    for each in both:
        approved = estate.api(estate.owner).post(f"/decisions/{each.id}/approve").json()
        assert (approved["withheld"], approved["preview"]["figures"]) == (True, {})
        finish(each)
    assert_alike_only_when_bound(estate, *both)
    assert [row["id"] for row in estate.read(table)] == [2, 3, 4]
    assert (both[1].outcome["rows"], WithheldFilter.objects.count()) == (2, 0)


@pytest.mark.slow
@pytest.mark.parametrize("is_heavy", [False, True])
def test_a_guard_that_only_a_match_fails_is_withheld(estate, table, monkeypatch, is_heavy):
    monkeypatch.setattr(Traces, "borrowers", lambda self: ["s3://other"] * self.figures["rows"])
    both = erasure(estate, table, WRONG), erasure(estate, table, REAL)
    assert_alike_only_when_bound(estate, *both)
    if is_heavy:
        monkeypatch.setattr(costs, "MAX_IN_REQUEST", -1)
        monkeypatch.setattr(guard_runs.jobs, "enqueue", lambda task, id_: guard_runs.carry_out(id_))

    for owner, is_told in [(estate.owner, False), (estate.second_owner, True)]:
        answer = estate.api(owner).post(f"/decisions/{both[1].id}/approve")
        assert refusal(answer) == (409, "guard-failed")
        assert ("s3://other" in answer.text) == is_told
    assert "s3://other" not in str(told(estate, estate.owner, both[1]))


@pytest.mark.slow
def test_why_an_exempt_proposers_erasure_went_stale_is_withheld(estate, table):
    decision = erasure(estate, table, REAL, estate.second_owner)
    estate.append(table, [ROWS[0] | {"id": 9}])

    answers = [estate.api(estate.owner).post(f"/decisions/{decision.id}/approve") for __ in "12"]

    assert {refusal(each) for each in answers} == {(409, "stale")}
    said = [each.text for each in answers], told(estate, estate.owner, decision)
    assert "is now 2" not in str(said)
    assert "is now 2" in str(told(estate, estate.second_owner, decision))


def test_an_exempt_proposers_values_are_neither_shown_nor_confirmed(estate, table):
    def page(decision):
        return client_of(estate.owner).get(url("decision", decision)).text

    theirs = erasure(estate, table, REAL, estate.second_owner)
    assert REAL not in page(theirs)
    assert "ssn = [withheld]" in page(theirs)

    guesses = f"{WRONG} or {REAL}"
    assert proposals.comment(theirs, guesses, actor=estate.viewer).text == guesses
    assert REAL not in proposals.comment(theirs, guesses, actor=estate.second_owner).text

    guess = erasure(estate, table, REAL)
    again = erasure(estate, table, REAL, estate.second_owner)
    assert guess.params != theirs.params == again.params
    assert REAL in page(guess)


def test_a_rollbacks_counts_are_withheld(estate, table):
    snapshot = table_of(table).snapshot_id
    estate.append(table, [ROWS[0] | {"id": 9}])
    proposal(estate, "rollback", object=table.id, snapshot=snapshot)

    def preview(reader):
        return estate.api(reader).get(f"/decisions/{Decision.objects.get().id}").json()["preview"]

    assert preview(estate.second_owner)["figures"]["rows_lost"] == 1
    assert (preview(estate.owner)["figures"], preview(estate.owner)["harms"]) == ({}, [])
    assert [each["action"] for each in preview(estate.owner)["changes"]] == ["rollback"]
