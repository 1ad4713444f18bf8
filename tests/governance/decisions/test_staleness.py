"""What follows a decision: others go stale by themselves, and a census is taken."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from governance.decisions import approval, costs, staleness
from governance.models import Census, Decision
from tests.admin.factories import client_of, says, url
from tests.support.estate import refusal, sql
from tests.support.legacy import census, decide, legacy_native, mirror_of, proposal, undo

ROWS = [{"id": 1, "tail": "a"}]


@pytest.fixture
def reviewed(queue):
    def reviewed(decision):
        staleness.send_due()
        queue.drain()
        return Decision.objects.get(id=decision.id)

    return reviewed


def test_a_twin_goes_stale_at_once_and_does_not_come_back(estate):
    census()
    first, twin = (proposal(estate, "set-phase", phase="P1") for _ in range(2))

    undo(estate, approval.approve(first, actor=estate.owner))

    assert Decision.objects.get(id=twin.id).state == "stale"
    answer = estate.api(estate.owner).post(f"/decisions/{twin.id}/approve")
    assert refusal(answer) == (409, "stale")


def test_a_decision_that_another_overtook_goes_stale_and_an_unrelated_one_waits(estate, reviewed):
    rival = proposal(estate, "set-read-flag", mode="shadow")
    unrelated = proposal(estate, "add-port", name="maps")

    decide(estate, "set-read-flag", mode="iceberg")

    assert "The flag was unset, and is now iceberg" in reviewed(rival).note
    assert (reviewed(rival).state, reviewed(unrelated).state) == ("stale", "pending")


def test_a_change_behind_carbons_back_is_noticed_after_the_next_census(estate, reviewed):
    dataset = legacy_native(estate, ROWS, ROWS)
    filed = proposal(estate, "declare-substrate", object=dataset.id, resolution="keep-catalog")
    approval.approve(filed, at=timezone.now() + timedelta(1), actor=estate.owner)
    sql("DELETE FROM dataset_rows")

    census()

    assert reviewed(filed).state == "stale"


def test_heavy_guards_are_not_run_again_after_every_census(estate, reviewed, monkeypatch):
    monkeypatch.setattr(costs, "MAX_IN_REQUEST", 1)
    dataset = legacy_native(estate, ROWS, ROWS)
    filed = proposal(estate, "declare-substrate", object=dataset.id, resolution="keep-catalog")
    sql("DELETE FROM dataset_rows")
    census()
    assert reviewed(filed).state == "pending"

    with time_machine.travel(timezone.now() + staleness.HEAVY_REVIEW_EVERY):
        assert reviewed(filed).state == "stale"


def test_its_page_ends_a_decision_whose_evidence_has_changed(estate):
    filed = proposal(estate, "set-role", person="viewer", role="owner")
    sql("UPDATE governance_principal SET role = 'operator' WHERE name = 'viewer'")
    client = client_of(estate.owner)

    assert client.get(url("decision-live", filed))["HX-Refresh"] == "true"
    assert "was viewer, and is now operator" in says(client.get(url("decision", filed)))


def test_a_guard_is_the_same_as_when_proposed_only_if_its_counts_are(estate):
    estate.create()
    decide(estate, "share-storage", workspace="east")
    estate.create("first")
    filed, client = proposal(estate, "dedicate-storage", workspace="east"), client_of(estate.owner)
    assert client.get(url("decision-live", filed)).text.count("The same as when proposed") == 4

    estate.create("second")

    page = says(client.get(url("decision-live", filed)))
    assert page.count("The same as when proposed") == 3
    assert "When proposed: 1 table would be denied" in page


def test_a_census_follows_a_decision_that_failed(estate):
    mirror = mirror_of(estate, ROWS)
    decision = decide(estate, "promote", object=mirror.id)
    sql("""UPDATE dataset_rows SET data = '{"id": "no number"}'""")

    approval.carry_out(decision.id)

    assert Decision.objects.get().state == "failed"
    assert Census.objects.get().trigger == "decision"


def test_the_page_of_a_scheduled_decision_follows_it(estate, queue):
    due, client = timezone.now() + timedelta(hours=1), client_of(estate.viewer)
    filed = approval.approve(proposal(estate, "add-port", name="a"), at=due, actor=estate.owner)
    watch = f"{url('decision-live', filed)}?state=scheduled&watch"
    assert watch.replace("&", "&amp;") in client.get(url("decision", filed)).text
    assert client.get(watch).status_code == 204

    with time_machine.travel(due):
        approval.carry_out(filed.id)

    assert client.get(watch)["HX-Refresh"] == "true"
