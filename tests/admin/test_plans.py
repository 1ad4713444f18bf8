"""The overview's next step, and a plan's pages from its goals to its end."""

import pytest

from governance.models import Decision, Heartbeat, PlanRun
from governance.planning import runs
from tests.admin.factories import client_of, says, url
from tests.governance.planning.conftest import C, ailing  # noqa: F401
from tests.support.legacy import unsealed_write
from tests.support.servers import stopped, valkey

TICKED = {"goals": ["drift", "reads"], "reason": "Why not."}


@pytest.mark.slow
def test_a_plan_is_asked_proposed_approved_stopped_and_planned_again(estate, ailing):  # noqa: F811
    owner, second, viewer = map(client_of, (estate.owner, estate.second_owner, estate.viewer))
    overview = says(owner.get("/"))
    in_order = ["a plan of 6 steps", "1 port cannot read 2 datasets", "Open findings"]
    assert sorted(in_order, key=overview.index) == in_order

    assert 'type="radio"' in (guide := says(owner.get(url("plan"))))
    assert 'merge-rows" checked' not in guide
    assert "Answer this first" in says(owner.post(url("plan"), TICKED))
    assert not Decision.objects.exists()

    answered = TICKED | {f"rows-{ailing.id}": "merge-rows"}
    proposed = says(owner.post(url("plan"), answered, follow=True))
    assert "The plan waits for second-owner" in proposed
    assert "That fixes 2 " in proposed
    assert "A plan waits for your approval" in says(second.get("/"))
    assert "The plan waits for" in says(viewer.get(url("plan")))

    plan = Decision.objects.get()
    assert "0 of 6 done" in says(second.post(url("approve", plan), follow=True))
    unsealed_write(ailing, [C])
    runs.advance(plan.id)

    for address in ("/", url("plan"), url("plan-run", plan)):
        page = says(owner.get(address))
        assert "The plan stopped at a surprise" in page
        assert "Steps done, which stay: 2 of 6" in page
    step = PlanRun.objects.get().steps.first().decision
    assert "It is step 1 of a plan" in says(viewer.get(url("decision", step)))


@pytest.mark.slow
def test_with_the_broker_down_the_alarm_names_it_and_not_the_worker(estate):
    Heartbeat.objects.all().delete()
    owner = client_of(estate.owner)
    assert "No worker is running" in says(owner.get("/"))

    with stopped(valkey):
        page = says(owner.get("/"))
    assert "The broker does not answer" in page
    assert "No worker is running" not in page
