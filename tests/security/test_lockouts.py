from datetime import timedelta
from io import StringIO

import pytest
import time_machine
from axes.models import AccessAttempt
from django.core.management import CommandError, call_command
from django.test import Client, RequestFactory
from django.utils import timezone

from governance.access import audit
from governance.access.lockouts import client_address, lockouts
from governance.access.principals import reset_password, set_password
from tests.admin.factories import client_of, url

RIGHT, WRONG = "the right password", "a wrong password"


@pytest.fixture(autouse=True)
def _quick_hashes(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


@pytest.fixture
def locked(estate, settings):
    settings.PROXIES = 1
    for person in (estate.viewer, estate.operator):
        set_password(person, RIGHT, actor=estate.owner)
    assert [log_in(WRONG).status_code for _ in range(5)] == [200, 200, 200, 200, 429]


def log_in(password, name="viewer", forwarded="192.0.2.1"):
    form = {"username": name, "password": password}
    return Client().post("/login/", form, headers={"X-Forwarded-For": forwarded})


def test_five_failures_lock_that_name_at_that_address_for_a_while(locked):
    page = log_in(RIGHT)
    assert (page.status_code, page["Retry-After"]) == (429, "900")
    assert "Too many failed logins" in page.text
    assert log_in(RIGHT, forwarded="198.51.100.7, 192.0.2.1").status_code == 429
    assert log_in(RIGHT, forwarded="192.0.2.2").status_code == 302
    assert log_in(RIGHT, name="operator").status_code == 302
    assert WRONG not in str(list(AccessAttempt.objects.values()))
    with time_machine.travel(timezone.now() + timedelta(minutes=16)):
        assert log_in(RIGHT).status_code == 302


def test_a_command_unlocks_on_the_record(estate, locked):
    call_command("unlock", "viewer", stdout=StringIO())
    assert log_in(RIGHT).status_code == 302
    assert audit.timeline(estate.viewer).first().action == "unlocked"
    with pytest.raises(CommandError, match="nobody named"):
        call_command("unlock", "nobody")


def test_the_console_shows_a_lockout_and_an_owner_lifts_it_on_the_record(estate, locked):
    owner, page = client_of(estate.owner), url("principal", estate.viewer)
    listed = owner.get(url("principals"), {"state": "locked out"})
    assert listed.context["cl"].result_list == [estate.viewer]
    assert "it cannot log in from 192.0.2.1 until" in owner.get(page).text
    assert client_of(estate.operator).post(url("unlock", estate.viewer)).status_code == 403
    assert log_in(RIGHT).status_code == 429

    assert "cannot log in" not in owner.post(url("unlock", estate.viewer), follow=True).text
    assert log_in(RIGHT).status_code == 302
    assert "owner lifted the lockout of viewer." in owner.get(url("audit")).text
    assert "no longer locked out" in owner.post(url("unlock", estate.viewer)).text


def test_a_lockout_that_has_lapsed_or_not_begun_is_not_shown(locked):
    log_in(WRONG, name="operator")
    assert [each.username for each in lockouts()] == ["viewer"]
    with time_machine.travel(timezone.now() + timedelta(minutes=16)):
        assert not lockouts()


def test_a_new_password_unlocks(locked):
    assert log_in(reset_password("viewer")).status_code == 302


def test_a_name_that_is_nobodys_locks_alike_and_an_odd_one_breaks_nothing(estate):
    assert [log_in(WRONG, "nobody").status_code for _ in range(5)][-2:] == [200, 429]
    assert [log_in(WRONG, name).status_code for name in ("a\0b", "x" * 5000, "")] == [200] * 3


@pytest.mark.parametrize(
    ("proxies", "forwarded", "address"),
    [
        (0, "192.0.2.1", "127.0.0.1"),
        (1, "198.51.100.7, 192.0.2.1", "192.0.2.1"),
        (2, "198.51.100.7, 192.0.2.1, 192.0.2.9", "192.0.2.1"),
        (2, "192.0.2.1", "127.0.0.1"),
        (1, "192.0.2.1:4711", "192.0.2.1"),
        (1, "[2001:db8::1]:4711", "2001:db8::1"),
        (1, "[2001:db8::1]", "2001:db8::1"),
        (1, "2001:DB8::1", "2001:db8::1"),
        (1, "unknown", "127.0.0.1"),
        (1, "", "127.0.0.1"),
    ],
)
def test_only_what_our_proxies_wrote_is_believed(settings, proxies, forwarded, address):
    settings.PROXIES = proxies
    request = RequestFactory().get("/", headers={"X-Forwarded-For": forwarded})
    assert client_address(request) == address
