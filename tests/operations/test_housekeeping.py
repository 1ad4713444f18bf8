from datetime import timedelta
from uuid import NAMESPACE_OID, uuid5

import pytest
from django.contrib.sessions.models import Session
from django.core import checks
from django.db import DatabaseError, transaction
from django.utils import timezone

from governance.estate.event_triggers import CUTOFF
from governance.models import (
    AccessEvent,
    AuditRecord,
    Census,
    Delivery,
    EstateMessage,
    Heartbeat,
    Measurement,
    Notice,
    Observation,
)
from governance.tasks import housekeeping
from storage.messages import _
from tests.support.attached import owner  # noqa: F401
from tests.support.estate import sql
from tests.support.legacy import census, legacy_native
from tests.support.queue import tick


def ago(days):
    return timezone.now() - timedelta(days)


def events_aged(*days):
    for age in days:
        sql(
            "INSERT INTO access_events (id, at, principal, action, privilege, outcome)"
            " VALUES (gen_random_uuid(), %s, %s, 'vend', 'TABLE_READ_DATA', 'granted')",
            *(ago(age), str(age)),
        )


def ages_left():
    return sorted(map(int, AccessEvent.objects.values_list("principal", flat=True)))


def test_events_past_their_retention_go_in_batches_and_the_audit_log_says_so(estate, monkeypatch):
    monkeypatch.setattr(housekeeping, "BATCH", 2)
    events_aged(0, 399, 402, 500, 600)

    tick()

    assert ages_left() == [0, 399]
    audited = AuditRecord.objects.filter(action="expired-access-events").order_by("at")
    assert [record.detail["count"] for record in audited] == [2, 1]
    assert Heartbeat.objects.filter(of="housekeeping").exists()


def test_a_refusals_message_goes_with_its_events(estate):
    for text, days in {"Old.": 402, "Recent.": 399}.items():
        EstateMessage.keep(_(text))
        EstateMessage.objects.filter(id=uuid5(NAMESPACE_OID, text)).update(at=ago(days))

    housekeeping.delete_batch(timezone.now())

    assert [each.text for each in EstateMessage.objects.all()] == ["Recent."]


def test_zero_keeps_events_for_ever(estate, settings):
    settings.KEEP_ACCESS_EVENTS = timedelta(0)
    events_aged(9000)

    assert housekeeping.delete_batch(timezone.now())
    assert ages_left() == [9000]


@pytest.mark.parametrize(
    ("cutoff", "statement"),
    [
        (None, "DELETE FROM access_events WHERE principal = '500'"),
        (400, "DELETE FROM access_events WHERE principal IN ('500', '100')"),
        (0, "DELETE FROM access_events WHERE principal = '29'"),
        (400, "UPDATE access_events SET at = at - interval '9 years'"),
        (400, "TRUNCATE access_events"),
    ],
)
def test_the_database_lets_no_other_event_go(planes, cutoff, statement):
    events_aged(29, 100, 500)

    with transaction.atomic():
        if cutoff is not None:
            sql("SELECT set_config(%s, %s, true)", CUTOFF, ago(cutoff).isoformat())
        with pytest.raises(DatabaseError, match="append-only"), transaction.atomic():
            sql(statement)

    assert ages_left() == [29, 100, 500]


@pytest.mark.slow
def test_an_observer_forgets_its_own_events_too(owner):  # noqa: F811
    owner.observe()
    events_aged(1, 500)

    housekeeping.delete_batch(timezone.now())

    assert ages_left() == [1]
    with pytest.raises(Exception, match=r"observe mode|read-only"):
        sql("DELETE FROM access_events")


@pytest.mark.slow
def test_old_records_go_and_those_still_needed_stay(estate, settings):
    settings.KEEP_OBSERVATIONS = timedelta(days=3)
    dataset = legacy_native(estate, [{"id": 1}], [])
    for age in (2, 5):
        Observation.objects.create(at=ago(age), port=age, dataset=dataset, shadowed=False)
        Session.objects.create(session_key=str(age), expire_date=ago(age - 3))
    for age, state in [(1, "sent"), (99, "sent"), (99, "failed"), (99, "pending")]:
        notice = Notice.objects.create(about=f"{age} {state}", at=ago(age))
        Delivery.objects.create(notice=notice, state=state)
    with_a_change, idle, with_figures, latest = taken = [census() for _ in range(4)]
    for n, each in enumerate(taken):
        Census.objects.filter(id=each.id).update(finished_at=ago(99 - n))
    for each in (with_a_change, idle, latest):
        each.usage.all().delete()
    noon = ago(99).replace(hour=12)
    Measurement.objects.all().delete()
    for hours in (0, 1, 24):
        Measurement.objects.create(at=noon + timedelta(hours=hours), figures=hours)

    assert housekeeping.delete_batch(timezone.now())

    assert Observation.objects.get().port == Session.objects.get().session_key == "2"
    assert AuditRecord.objects.get(action="expired-observations").detail["count"] == 1
    assert set(Notice.objects.values_list("about", flat=True)) == {"1 sent", "99 pending"}
    assert set(Census.objects.all()) == {with_a_change, with_figures, latest}
    assert set(Measurement.objects.values_list("figures", flat=True)) == {1, 24}


@pytest.mark.parametrize(
    ("name", "days"),
    [("ACCESS_EVENTS", 29), ("ACCESS_EVENTS", -1), ("OBSERVATIONS", 0), ("HISTORY", 10**6)],
)
def test_a_retention_out_of_range_is_refused(settings, name, days):
    setattr(settings, f"KEEP_{name}", timedelta(days))

    [fault] = checks.run_checks(tags=["settings"])

    assert fault.msg.startswith(f"CARBON_KEEP_{name}_DAYS must be from")
