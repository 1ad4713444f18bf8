"""What `CARBON_URL` decides, and what `carbon check --deploy` finds."""

import os
import secrets
import subprocess
import sys
from runpy import run_path

import pytest
from django.test import Client

import carbon.settings
from carbon.checks import production
from tests.support.servers import without_settings

PRODUCTION = {
    "CARBON_URL": "https://carbon.test",
    "CARBON_SECRET_KEY": secrets.token_hex(32),
    "CARBON_DATABASE_URL": "postgresql://carbon@127.0.0.1:1/carbon",
    "CARBON_BROKER_URL": "redis://127.0.0.1:1/0",
    "CARBON_S3_ENDPOINT": "https://store.test",
    "CARBON_S3_ACCESS_KEY_ID": "id",
    "CARBON_S3_SECRET_ACCESS_KEY": "secret",
    "CARBON_OIDC_ISSUER": "https://provider.test",
    "CARBON_OIDC_CLIENT_ID": "carbon",
    "CARBON_OIDC_CLIENT_SECRET": "secret",
    "CARBON_OIDC_ROLES": '{"cn=platform,ou=groups": "operator"}',
}
PROXIED = {"Host": "carbon.test", "X-Forwarded-Proto": "https"}


@pytest.fixture
def public(settings, monkeypatch):
    """This process, with the settings that a public address gives."""
    monkeypatch.setenv("CARBON_URL", PRODUCTION["CARBON_URL"])
    decided = ("URL", "PROXIES", "ALLOWED_HOSTS", "SECURE_", "SESSION_", "CSRF_")
    for name, value in run_path(carbon.settings.__file__).items():
        if name.startswith(decided):
            setattr(settings, name, value)
    return settings


@pytest.mark.slow
def test_the_deploy_check_is_clean_with_production_settings(tmp_path):
    checked = subprocess.run(
        [sys.executable, "-m", "carbon.cli", "check", "--deploy", "--fail-level=WARNING"],
        env=without_settings(os.environ) | PRODUCTION | {"CARBON_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (checked.returncode, checked.stderr) == (0, "")


SIGN_ON = {"OIDC_ISSUER": "https://p.test", "OIDC_RP_CLIENT_ID": "c", "OIDC_RP_CLIENT_SECRET": "s"}


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({"URL": ""}, "E001"),
        ({"CELERY_BROKER_URL": ""}, "E001"),
        (SIGN_ON | {"OIDC_RP_CLIENT_SECRET": ""}, "E002"),
        (SIGN_ON | {"OIDC_ROLES": {"admins": "owner"}}, "E003"),
        ({"URL": "http://carbon.test"}, "W001"),
        ({"S3_ENDPOINT": "http://store.test"}, "W001"),
        ({"ALLOWED_HOSTS": ["*"]}, "W002"),
        ({"RATE_LIMIT": 0}, "W003"),
        ({"SECRET_KEY_FALLBACKS": ["old"]}, "W004"),
        ({"PROXIES": 0}, "W005"),
        (SIGN_ON | {"OIDC_AUDIENCE": "c"}, "W006"),
    ],
)
def test_each_missing_or_weak_setting_is_named(public, changes, found):
    for name, value in changes.items():
        setattr(public, name, value)
    assert [message.id for message in production()] == [f"carbon.{found}"]


def test_an_https_address_secures_cookies_and_leaves_probes_alone(estate, public):
    page = Client().get("/login/", headers=PROXIED)
    assert page.cookies["csrftoken"]["secure"]
    assert page["Strict-Transport-Security"].startswith("max-age=31536000")
    assert Client().get("/login/", headers={"Host": "carbon.test"}).url.startswith("https://")
    assert Client().get("/login/", headers=PROXIED | {"Host": "other.test"}).status_code == 400
    assert Client().get("/healthz", headers={"Host": "127.0.0.1"}).status_code == 200


def test_on_loopback_cookies_work_without_tls_and_no_page_runs_inline_script(estate):
    assert not Client().get("/login/").cookies["csrftoken"]["secure"]
    for address in ("/login/", "/api/v1/docs", "/nowhere/"):
        page = Client().get(address)
        assert "script-src 'self' 'unsafe-eval';" in page["Content-Security-Policy"]
        assert (page["X-Frame-Options"], page["X-Content-Type-Options"]) == ("DENY", "nosniff")
        assert "Strict-Transport-Security" not in page
        assert "<script>" not in page.text
