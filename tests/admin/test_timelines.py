from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from governance.access import audit
from governance.admin import timelines
from governance.decisions import approval, proposals
from governance.decisions.kind import parse
from governance.models import Decision, Finding, Port
from tests.admin.factories import client_of, says, url


def told(page):
    return [(event.actor.name, event.action) for event in page.context["timeline"].events]


def test_every_object_tells_its_story_with_the_decisions_about_it(estate, furnished):
    client = client_of(estate.viewer)
    adding = proposals.propose(parse("add-port", {"name": "maps"}), "New", actor=estate.operator)
    approval.approve(adding, actor=estate.owner)
    drift = Finding.objects.get(kind="prefix-drift")
    for address, story in {
        url("dataset-section", furnished.dataset, "timeline"): [
            ("owner", "proposed"),
            ("operator", "proposed"),
            ("owner", "granted"),
            ("east-app", "born"),
        ],
        url("port", Port.objects.get(name="maps")): [
            ("owner", "applied"),
            ("operator", "proposed"),
        ],
        url("finding", drift): [("owner", "accepted"), ("carbon", "found it")],
        url("principal", furnished.principal): [("owner", "token-issued"), ("owner", "created")],
        url("decision", furnished.decision): [("owner", "commented"), ("operator", "proposed")],
    }.items():
        assert told(client.get(address)) == story, address
    made = client.get(url("tenant", furnished.tenant)).context["timeline"].events
    assert furnished.tenant.name in [event.subject for event in made]


def test_what_a_timeline_has_no_room_for_is_in_the_audit_log(estate, furnished, monkeypatch):
    monkeypatch.setattr(timelines, "MAX_SHOWN", 3)
    client = client_of(estate.viewer)
    page = client.get(url("dataset-section", furnished.dataset, "timeline"))
    assert (len(told(page)), "Earlier, in the audit log" in page.text) == (3, True)
    log = client.get(url("audit"), {"about": furnished.dataset.id}).context["cl"].result_list
    assert [record.action for record in log] == ["proposed", "proposed", "granted", "born"]


def test_a_decision_keeps_its_steps_in_sight_however_much_it_changed(estate, furnished):
    with transaction.atomic():
        for _ in range(timelines.MAX_SHOWN + 1):
            audit.record("altered", furnished.decision, actor=estate.owner)
    page = client_of(estate.viewer).get(url("decision", furnished.decision))
    assert told(page) == [("owner", "commented"), ("operator", "proposed")]


def test_a_scheduled_decision_is_in_sight_until_it_is_applied(estate, furnished):
    at = timezone.now() + timedelta(1)
    approval.approve(furnished.decision, at=at, actor=estate.owner)
    for address in (url("overview"), url("decisions")):
        assert f"for {at:%Y-%m-%d %H:%M} UTC" in says(client_of(estate.viewer).get(address))


def test_a_timeline_is_told_in_sentences(estate, furnished):
    twin = Decision.objects.get(proposer=estate.owner)
    approval.approve(furnished.decision, actor=estate.owner)

    events = client_of(estate.viewer).get(url("decision", twin)).context["timeline"].events

    assert [event.sentence for event in events] == [
        f"The decision “{twin.title}” went stale.",
        f"owner proposed “{twin.title}”.",
    ]
