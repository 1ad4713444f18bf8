"""Proposing `erase-rows`: its preview, its guards, and who sees its filter."""

import json
from uuid import uuid4

import pytest

from governance.decisions import approval, proposals
from governance.decisions.kind import parse
from governance.models import (
    Dataset,
    Decision,
    WithheldFilter,
)
from governance.refusals import Invalid, Stale
from tests.admin.factories import client_of, url
from tests.support.cleanup import add_file, commit, finish
from tests.support.erasure import EARLIER, KEPT, SECRET, WHERE, by_id, erase, stock, write_history
from tests.support.estate import refusal, sql
from tests.support.legacy import census, decide, proposal
from tests.support.traces import traces


def test_the_preview_names_the_snapshots_that_are_lost(estate):
    dataset = write_history(estate, estate.create())
    first, *lost = (each.snapshot_id for each in stock(dataset).snapshots())

    erased = erase(estate, dataset)

    notes = [each["note"] for each in erased.preview["changes"] if each["action"] == "expire"]
    assert [int(note.split()[1].rstrip(",")) for note in notes] == lost
    assert "Time travel and rollback lose 2 of 3 snapshots." in erased.preview["harms"]
    assert [each.snapshot_id for each in stock(dataset).snapshots()][:-1] == [first]
    assert (by_id(estate.read(dataset)), traces(SECRET, EARLIER)) == (KEPT, set())


def test_it_is_stale_once_more_rows_match_and_not_before(estate):
    dataset = write_history(estate, estate.create())
    first, second = (proposal(estate, "erase-rows", object=dataset.id, filter=WHERE) for __ in "12")
    estate.append(dataset, [{"id": 4, "tail": "d"}])
    assert approval.approve(first, actor=estate.owner).state == "applying"
    estate.append(dataset, [{"id": 5, "tail": SECRET}])
    with pytest.raises(Stale, match="was 1, and is now 2"):
        approval.approve(second, actor=estate.owner)
    assert finish(first).outcome["rows"] == 2


@pytest.mark.slow
def test_its_guards_refuse_what_it_cannot_erase(estate, refused):
    shared, borrower = write_history(estate, estate.create()), estate.create("borrower")
    for task in stock(shared).scan().plan_files():
        add_file(estate, borrower, task.file.file_path)
    census()
    assert refused(estate, "erase-rows", object=shared.id, filter=WHERE) == {
        "No other table needs its files": [borrower.binding.location]
    }
    keeping = write_history(estate, estate.create("keeping"))
    commit(estate, keeping, {"action": "set-properties", "updates": {"gc.enabled": "false"}})
    misfit = estate.create("misfit", storage_backend="postgres")
    row = json.dumps({"id": SECRET})
    sql("INSERT INTO dataset_rows (dataset_id, data) VALUES (%s, %s)", misfit.id, row)
    causes = {borrower: "outside its location", keeping: "gc.enabled", misfit: "does not fit"}
    for dataset, cause in causes.items():
        guards = proposal(estate, "erase-rows", object=dataset.id, filter=WHERE).guards
        assert [cause in each["detail"] for each in guards if not each["passed"]] == [True], guards
    assert "governance_decision" not in traces(SECRET)


def test_a_table_that_came_to_need_its_files_stops_it(estate):
    shared, borrower = write_history(estate, estate.create()), estate.create("borrower")
    decision = decide(estate, "erase-rows", object=shared.id, filter=WHERE)
    for task in stock(shared).scan().plan_files():
        add_file(estate, borrower, task.file.file_path)
    assert borrower.binding.location in finish(decision, "failed").note
    assert len(estate.read(shared)) == 3


@pytest.mark.parametrize("end", [proposals.reject, proposals.cancel])
def test_one_that_is_not_applied_leaves_no_value_either(estate, end):
    dataset = estate.create()
    kind = parse("erase-rows", {"object": dataset.id, "filter": f"{WHERE} OR id = 42"})
    decision = proposals.propose(kind, f"Ticket 1428, of {SECRET} (42).", actor=estate.operator)
    assert decision.reason == "Ticket 1428, of [withheld] ([withheld])."
    people = (estate.owner, estate.operator, estate.viewer)
    shown = [SECRET in client_of(each).get(url("decision", decision)).text for each in people]
    assert (shown, traces(SECRET)) == ([True, True, False], set())

    with pytest.raises(Invalid, match="Write it again"):
        proposal(estate, "erase-rows", **decision.params)

    end(decision, f"Not {SECRET}.", actor=estate.owner)

    assert (WithheldFilter.objects.count(), traces(SECRET)) == (0, set())


def test_a_bad_filter_or_a_plan_is_refused_and_not_stored(estate):
    params, api = {"object": str(estate.create().id)}, estate.api(estate.operator)
    step = {"kind": "erase-rows", "params": params | {"filter": WHERE}}
    bad = [{"filter": f"id = '{SECRET}'"}, {"filter": f'tail = "{SECRET}"'}, {"filter": "\0"}]
    bad.append({"object": str(uuid4()), "filter": WHERE})
    asked = [step | {"params": params | each} for each in bad]
    for each in (*asked, {"kind": "run-plan", "params": {"steps": [step]}}):
        assert refusal(api.post("/decisions", each | {"reason": "Why."})) == (400, "invalid")
    assert (Decision.objects.count(), WithheldFilter.objects.count()) == (0, 0)


def test_a_view_is_refused_with_what_to_do_instead(estate):
    view = estate.create()
    Dataset.objects.filter(id=view.id).update(kind=Dataset.Kind.VIEW)
    asked = {"kind": "erase-rows", "params": {"object": str(view.id), "filter": WHERE}}
    answer = estate.api(estate.operator).post("/decisions", asked | {"reason": "Why."})
    assert "is a view" in answer.json()["detail"]


def test_only_a_reader_of_the_rows_counts_them_off_the_record(estate):
    form = {"params.object": write_history(estate, estate.create()).id, "params.filter": WHERE}
    page = client_of(estate.operator).post(url("preview", "erase-rows"), form).text
    assert ("once you propose" in page, "current row" in page) == (True, False)
