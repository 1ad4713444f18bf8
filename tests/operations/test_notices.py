import logging
from base64 import b64encode
from datetime import timedelta

import pytest
from django.core import checks
from django.db import transaction
from django.utils import timezone

from carbon.local.ports import LOOPBACK, free_ports
from governance.decisions.kind import parse
from governance.decisions.proposals import propose
from governance.models import AuditRecord, Census, Clock, Delivery, Installation, Notice, Port
from governance.notices import delivery, destinations, events, outbox
from governance.refusals import Conflict, Forbidden, NotFound
from governance.rollout.replays import request_replay
from tests.admin.factories import client_of, says, url
from tests.operations.receivers import PATH_TOKEN, SECRET
from tests.support.estate import Crash, everything, sql
from tests.support.legacy import census, decide, legacy_native, mirror_of
from tests.support.queue import Worker, tick

HOSTILE = "señal\r\nBcc: x@example.com\n@channel <!here> [pay](https://example.com) *now* _x_ a_b"


def waiting_decision(estate, reason="A reason."):
    kind = parse("set-role", {"person": "viewer", "role": "owner"})
    return propose(kind, reason, actor=estate.operator)


def attempt_again():
    Delivery.objects.update(not_before=Clock())
    delivery.deliver_due()


def told(hook, kind):
    delivery.deliver_due()
    return [post.json["data"] for post in hook.posts if post.json["type"] == kind]


def test_a_waiting_decision_reaches_all_three_and_its_text_stays_text(
    estate, hook, chat, mailbox, queue
):
    decision = waiting_decision(estate, HOSTILE)
    link = f"https://carbon.example.com{url('decision', decision)}"
    Notice.objects.update(title=outbox.quoted(f"=?utf-8?q?x=0Ay?= {HOSTILE}"))

    assert queue.drain() == ["carbon.deliver_notices"]

    notice, [post], [message], [said] = (
        Notice.objects.get(),
        hook.posts,
        mailbox.messages,
        chat.posts,
    )
    assert post.is_signed_with(SECRET)
    assert post.headers["webhook-id"] == f"msg_{notice.id.hex}"
    assert post.json["type"] == "decision.waiting"
    assert post.json["data"].items() >= {"decision": str(decision.id), "url": link}.items()

    assert (mailbox.recipients, message["Bcc"]) == (["owners@example.com"], None)
    assert "[Carbon] = ?utf-8?q?x=0Ay?= señal Bcc: x@example.com @" in message["Subject"]
    assert message["Message-ID"] == f"<{notice.id}@carbon>"
    assert message.get_content_type() == "text/plain"
    assert link in message.get_content()

    before, _, after = said.json["text"].partition(link)
    assert "＠channel ‹!here› ［pay］(https∶//example.com) ∗now∗ ＿x＿ a_b" in before
    assert not set("@<>[]*") & set(before)
    assert str(notice.id) in after
    assert set(Delivery.objects.values_list("state", flat=True)) == {"sent"}


def test_a_notice_goes_with_its_event_and_none_is_kept_without_a_destination(
    estate, hook, settings
):
    def crash():
        with transaction.atomic():
            waiting_decision(estate)
            assert Delivery.objects.exists()
            raise Crash

    with pytest.raises(Crash):
        crash()
    settings.NOTIFY = {}
    waiting_decision(estate)

    assert not Notice.objects.exists()


def test_people_are_told_in_the_installations_language_and_programs_in_english(
    estate, hook, chat, mailbox, settings
):
    settings.CONSOLE_LANGUAGE = "es"
    waiting_decision(estate)

    delivery.deliver_due()

    [post], [message], [said] = hook.posts, mailbox.messages, chat.posts
    assert "Hay una decisión en espera" in message["Subject"]
    assert "Motivo: A reason." in message.get_content()
    assert "Propuesta por operator." in str(said.json)
    assert "A decision waits" in str(post.json)


def test_a_failure_backs_off_keeps_its_id_gives_up_and_can_be_retried(estate, hook, mailbox):
    hook.status = 503
    waiting_decision(estate)
    failing, waits = Delivery.objects.filter(destination="hook"), []

    delivery.deliver_due()
    assert (len(hook.posts), len(mailbox.messages)) == (1, 1)
    while (row := failing.get()).state == "pending":
        waits.append(row.not_before - row.attempted_at)
        if waits[-1] > timedelta(hours=1):
            assert not delivery.due().exists()
        attempt_again()

    assert waits == sorted(set(waits))
    assert timedelta(days=1) < sum(waits, timedelta()) < timedelta(days=3)
    assert (row.state, row.attempts, row.error) == ("failed", 9, "The receiver answered 503.")
    client = client_of(estate.operator)
    assert "Notices are not reaching hook." in says(client.get("/"))
    assert row.error in client.get(url("notices"), {"state": "failed"}).text

    hook.status = 204
    with pytest.raises(Forbidden):
        outbox.retry(row, actor=estate.viewer)
    client.post(url("retry-notice", row))
    delivery.deliver_due()

    assert failing.values_list("state", "error").get() == ("sent", "")
    assert (len(hook.posts), len(mailbox.messages)) == (10, 1)
    assert len({(post.headers["webhook-id"], post.body) for post in hook.posts}) == 1
    assert "not reaching" not in says(client.get("/"))
    with pytest.raises(Conflict):
        outbox.retry(row, actor=estate.owner)


def test_each_failure_is_named_and_no_secret_is_stored_shown_or_logged(
    estate, hook, chat, mailbox, settings, caplog
):
    caplog.set_level(logging.DEBUG)
    nobody = f"{LOOPBACK}:{free_ports(1)[0]}/{PATH_TOKEN}"
    settings.NOTIFY |= {
        "down": f"http://{nobody}#{SECRET}",
        "chat_down": f"mmost://{nobody}",
        "removed": hook.webhook,
    }
    hook.status, chat.status, mailbox.answer = 307, 404, "451 Later"
    waiting_decision(estate)
    del settings.NOTIFY["removed"]

    delivery.deliver_due()

    assert dict(Delivery.objects.values_list("destination", "error")) == {
        "hook": "The receiver answered 307.",
        "chat": "The service answered 404.",
        "mail": "The mail server answered 451.",
        "down": "The receiver could not be reached.",
        "chat_down": "The service did not take it.",
        "removed": "The worker's settings have no destination of this name.",
    }
    assert len(hook.posts) == 1
    stored = sql("SELECT n::text, d::text FROM governance_notice n, governance_delivery d")
    page = client_of(estate.owner).get(url("notices")).text
    for secret in (PATH_TOKEN, SECRET):
        assert secret not in f"{stored}{page}{caplog.text}"


@pytest.mark.slow
def test_a_census_tells_of_all_its_serious_findings_once(estate, hook):
    census()
    assert told(hook, "findings.opened") == []

    for n in range(7):
        legacy_native(estate, [{"id": 1}], [], name=f"native{n}")
    taken = census()
    census()

    [data] = told(hook, "findings.opened")
    assert (data["census"], data["counts"]) == (str(taken.id), {"substrate-divergence": 7})
    assert data["title"] == "7 new serious findings"
    assert data["text"].endswith("And 2 more.")


def test_a_canary_that_fails_is_told(estate, hook, queue, settings):
    settings.CANARY_SAMPLES = 3
    port = Port.objects.create(name="dark")
    Installation.objects.update(phase="P3")
    mirror_of(estate, [{"id": 1, "tail": "a"}])
    decide(estate, "port-mode", port="dark", steps=[100])
    sql("""UPDATE dataset_rows SET data = data || '{"tail": "x"}'""")

    request_replay(port, actor=estate.operator)
    queue.drain()

    [data] = told(hook, "canary.failed")
    assert (data["port"], data["state"], data["share"]) == ("dark", "rolled-back", 100)
    assert data["url"].endswith(url("port", port))


def test_an_overdue_census_is_told_once_for_each_gap(estate, hook, settings):
    census()
    events.census_overdue(timezone.now())
    assert told(hook, "census.overdue") == []

    for gaps in (1, 2):
        Census.objects.update(finished_at=timezone.now() - 3 * settings.CENSUS_EVERY)
        tick()
        tick()
        assert len(told(hook, "census.overdue")) == gaps


def test_a_test_goes_to_one_destination_and_is_audited(estate, hook, chat):
    before = everything()
    with pytest.raises(Forbidden):
        outbox.send_test("hook", actor=estate.viewer)
    with pytest.raises(NotFound):
        outbox.send_test("nobody\0", actor=estate.owner)
    assert everything() == before

    client_of(estate.operator).post(url("test-notice"), {"destination": "hook"})

    assert (len(told(hook, "notice.test")), chat.posts) == (1, [])
    assert AuditRecord.objects.get(action="tested").actor == estate.operator


def test_the_signature_is_that_of_the_standards_own_example():
    key = destinations.key_of("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    signed = destinations.sign(
        key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}'
    )

    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_while_a_secret_is_rotated_both_sign(estate, hook, settings):
    newer = "whsec_" + b64encode(bytes(range(32))).decode()
    settings.NOTIFY["hook"] += f",{newer}"
    waiting_decision(estate)

    delivery.deliver_due()

    assert all(map(hook.posts[0].is_signed_with, (SECRET, newer)))


@pytest.mark.parametrize(
    ("address", "smtp", "advice"),
    [
        (f"http://{LOOPBACK}/hunter2", "", "must end in #whsec_"),
        (f"http://{LOOPBACK}/hunter2#whsec_c2hvcnQ=", "", "24 to 64 random bytes"),
        (f"http://{LOOPBACK}:port/hunter2#{SECRET}", "", "valid host and port"),
        ("pigeon://hunter2", "", "one URL of Apprise's"),
        (f"mailto://user:hunter2@{LOOPBACK}", "", "one address"),
        ("mailto:a@example.com,b@example.com", "", "one address"),
        ("mailto:a@example.com", "", "Set CARBON_SMTP_URL"),
        ("mailto:a@example.com", f"smtps://u:hunter2@{LOOPBACK}:465", "Set CARBON_SMTP_URL"),
    ],
)
def test_a_destination_that_could_never_work_is_refused_by_name(settings, address, smtp, advice):
    settings.NOTIFY, settings.SMTP_URL, settings.EMAIL_FROM = {"a": address}, smtp, "c@example.com"

    [fault] = checks.run_checks(tags=["settings"])

    assert fault.msg.startswith("CARBON_NOTIFY_A is not valid.")
    assert advice in fault.msg
    assert "hunter2" not in fault.msg


@pytest.mark.slow
def test_a_worker_killed_while_it_sends_leaves_the_notice_to_the_next(
    estate, hook, chat, mailbox, settings, tmp_path
):
    variables = {f"CARBON_NOTIFY_{name.upper()}": to for name, to in settings.NOTIFY.items()}
    variables |= {"CARBON_SMTP_URL": mailbox.url, "CARBON_EMAIL_FROM": settings.EMAIL_FROM}
    worker, unsent = Worker(tmp_path / "worker.log"), Delivery.objects.exclude(state="sent")
    hook.answering.clear()
    try:
        worker.start(**variables)
        waiting_decision(estate)
        worker.wait_until(lambda: hook.posts)
        worker.kill()
        hook.answering.set()
        assert unsent.filter(destination="hook").exists()

        worker.start(**variables)
        Delivery.objects.update(not_before=Clock())
        delivery.send_due()
        worker.wait_until(lambda: not unsent.exists())
    finally:
        worker.kill()

    assert len(hook.posts) >= 2
    assert len({post.headers["webhook-id"] for post in hook.posts}) == 1
    assert (len(mailbox.messages), len(chat.posts)) == (1, 1)
    assert PATH_TOKEN not in worker.log.read_text()
