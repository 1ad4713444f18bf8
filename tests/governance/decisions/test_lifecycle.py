from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import time_machine
from django.db import DatabaseError, connections
from django.utils import timezone

from governance import tasks
from governance.access.tokens import issue_token
from governance.decisions import approval, proposals
from governance.models import AuditRecord, Decision, Installation
from governance.refusals import AlreadyDecided, Conflict, Forbidden, GuardFailed
from tests.support.estate import Api, refusal, sql
from tests.support.legacy import census, decide, legacy_native, proposal
from tests.support.queue import tick

P1 = {"kind": "set-phase", "params": {"phase": "P1"}, "reason": "It is time."}


@pytest.fixture
def pending(estate):
    census()
    return proposal(estate, "set-phase", phase="P1")


def act(estate, who, decision, verb="approve", **options):
    return estate.api(getattr(estate, who)).post(f"/decisions/{decision.id}/{verb}", **options)


def test_an_operator_proposes_and_an_owner_approves_once(estate):
    census()
    filed = estate.api(estate.operator).post("/decisions", P1)
    decision = Decision.objects.get()

    assert (filed.status_code, filed.json()["state"]) == (201, "pending")
    assert act(estate, "owner", decision).json()["state"] == "applied"
    assert refusal(act(estate, "second_owner", decision)) == (409, "already-decided")
    assert estate.api().get("/phases").json()["current"] == "P1"
    assert AuditRecord.objects.get(action="applied").actor == estate.owner


def test_only_owners_approve_and_only_operators_propose(estate, pending):
    assert refusal(act(estate, "viewer", pending)) == (403, "forbidden")
    assert refusal(act(estate, "operator", pending)) == (403, "forbidden")
    assert refusal(act(estate, "app", pending)) == (404, "not-found")
    assert refusal(estate.api(estate.viewer).post("/decisions", P1)) == (403, "forbidden")


def test_ones_own_proposal_needs_another_owner_unless_there_is_none(estate):
    census()
    own = proposal(estate, "set-phase", phase="P1", actor=estate.owner)
    assert refusal(act(estate, "owner", own)) == (403, "self-approval")

    decide(estate, "set-role", person="second-owner", role="viewer")

    assert act(estate, "owner", own).json()["waiver"] == "only-owner"


def test_a_harmless_rollback_needs_no_second_owner(estate, pending):
    applied = approval.approve(pending, actor=estate.second_owner)

    undo = proposals.propose_undo(applied, "Too soon.", actor=estate.owner)

    assert approval.approve(undo, actor=estate.owner).waiver == "harmless"
    assert Installation.current_phase() == "P0"
    with pytest.raises(Conflict, match="undone already"):
        proposals.propose_undo(applied, "Again.", actor=estate.owner)


def test_a_token_that_an_owner_issued_does_not_become_their_second_signature(estate):
    kept = Api(issue_token(estate.viewer, "kept", actor=estate.owner))
    own = proposal(estate, "set-role", person="second-owner", role="none", actor=estate.owner)
    appointment = proposal(estate, "set-role", person="viewer", role="owner")
    assert "Every API token of viewer is revoked" in appointment.preview["harms"][0]

    approval.approve(appointment, actor=estate.owner)

    assert refusal(kept.post(f"/decisions/{own.id}/approve")) == (401, "unauthenticated")
    assert AuditRecord.objects.get(action="token-revoked").actor == estate.owner
    with pytest.raises(Forbidden, match="another owner"):  # `estate.viewer` has its old role.
        issue_token(estate.viewer, "late", actor=estate.owner)
    assert act(estate, "viewer", own).json()["state"] == "applied"


@pytest.mark.parametrize(("person", "role"), [("viewer", "operator"), ("second_owner", "owner")])
def test_only_an_appointment_revokes_tokens(estate, person, role):
    principal = getattr(estate, person)
    api = estate.api(principal)

    decision = decide(estate, "set-role", person=principal.name, role=role)

    assert (decision.preview["harms"], api.get("/phases").status_code) == ([], 200)


@pytest.mark.parametrize(("kind", "name"), [("purge", "findings"), ("declare-policy", "tables")])
def test_an_empty_selection_does_not_choose_everything(estate, kind, name):
    asked = {"kind": kind, "params": {name: []}, "reason": "A filter matched nothing."}

    response = estate.api(estate.operator).post("/decisions", asked)

    assert refusal(response) == (400, "invalid")
    assert "The list is empty" in response.json()["fields"][f"params.{name}"][0]


def test_the_last_owner_cannot_be_removed(estate):
    decide(estate, "set-role", person="second-owner", role="none")

    with pytest.raises(GuardFailed, match="An owner remains"):
        decide(estate, "set-role", person="owner", role="viewer")


@pytest.mark.parametrize("key", [None, "k"])
def test_changed_evidence_makes_it_stale_and_says_what_changed(estate, pending, key):
    legacy_native(estate, [], [], name="newcomer")

    response = act(estate, "owner", pending, key=key)

    assert refusal(response) == (409, "stale")
    assert "newcomer" in response.json()["detail"]
    assert (Decision.objects.get().state, Installation.current_phase()) == ("stale", "P0")


def test_an_unrelated_change_does_not(estate, pending):
    estate.append(estate.create(), [{"id": 1}])
    census()

    assert act(estate, "owner", pending).json()["state"] == "applied"


def test_a_failing_guard_can_be_filed_but_not_approved_until_it_passes(estate):
    decision = proposal(estate, "set-phase", phase="P1")
    assert decision.preview["recommendation"] == "reject"
    assert refusal(act(estate, "owner", decision)) == (409, "guard-failed")

    census()

    assert act(estate, "owner", decision).json()["state"] == "applied"


def test_concurrent_approvals_apply_it_once(estate, pending):
    def attempt(owner):
        try:
            return approval.approve(pending, actor=owner).state
        except AlreadyDecided:
            return "late"
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(attempt, [estate.owner, estate.second_owner] * 2))

    assert sorted(results) == ["applied", "late", "late", "late"]


def test_the_database_keeps_proposals_immutable_and_endings_final(estate, pending):
    for change in ("params = '{}'", "reason = 'x'", "state = 'applied'"):
        with pytest.raises(DatabaseError):
            sql(f"UPDATE governance_decision SET {change}")

    assert act(estate, "owner", pending, "reject").json()["state"] == "rejected"
    with pytest.raises(DatabaseError):
        sql("UPDATE governance_decision SET state = 'pending'")


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"kind": "drop-everything"}, "kind"),
        ({"params": {"phase": "P2"}}, "params.phase"),
        ({"params": {"phase": "P9"}}, "params.phase"),
        ({"params": {"phase": "P1", "force": True}}, "params.force"),
        ({"reason": " "}, "reason"),
    ],
)
def test_a_proposal_that_makes_no_sense_is_not_filed(estate, change, field):
    response = estate.api(estate.operator).post("/decisions", P1 | change)

    assert (refusal(response), list(response.json()["fields"])) == ((400, "invalid"), [field])
    assert not Decision.objects.exists()


def test_an_open_question_records_its_answer_and_comments(estate):
    asked = proposal(estate, "open-question", question="?", options=["a", "b"], recommendation="b")
    act(estate, "viewer", asked, "comments", body={"text": "b, surely"})

    answered = act(estate, "owner", asked).json()

    assert answered["outcome"] == {"answer": "b"}
    assert answered["comments"][0]["author"] == "viewer"


class TestScheduling:
    @pytest.fixture
    def due(self, estate, pending):
        at = timezone.now() + timedelta(minutes=5)
        approval.approve(pending, at=at, actor=estate.owner)
        return at

    def test_it_is_applied_when_due_and_not_before(self, pending, due, queue):
        tasks.carry_out_decision(str(pending.id))
        assert Installation.current_phase() == "P0"

        with time_machine.travel(due):
            tick()
            queue.drain()
        assert (Decision.objects.get().state, Installation.current_phase()) == ("applied", "P1")

    def test_a_cancelled_one_does_nothing_when_its_task_comes_anyway(self, estate, pending, due):
        with pytest.raises(Forbidden):
            proposals.cancel(pending, actor=estate.viewer)
        proposals.cancel(pending, actor=estate.operator)

        with time_machine.travel(due):
            tasks.carry_out_decision(str(pending.id))

        assert (Decision.objects.get().state, Installation.current_phase()) == ("cancelled", "P0")

    def test_its_guards_run_again_when_it_is_due(self, pending, due):
        with time_machine.travel(due + timedelta(hours=2)):
            tasks.carry_out_decision(str(pending.id))

        decision = Decision.objects.get()
        assert (decision.state, Installation.current_phase()) == ("failed", "P0")
        assert "fresh, complete census" in decision.note
