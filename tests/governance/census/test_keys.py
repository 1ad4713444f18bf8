import os
import threading
from uuid import uuid4
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pytest
from django.core.wsgi import get_wsgi_application

from carbon import keys
from carbon.local.ports import free_ports
from governance.access.tokens import issue_token
from governance.models import AuditRecord, ReportedKey
from storage.credentials import Scope, open_issuer
from storage.objects import open_store
from tests.support.estate import refusal
from tests.support.legacy import open_findings

REPORT = {"service": "east-app", "fingerprint": "0" * 16, "scope": "bucket", "works": True}


class Quiet(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def report(estate, settings, monkeypatch, tmp_path):
    """Runs the command against the real API and store, with these AWS variables and no other."""

    def run(service, *options, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"AWS_{name.upper()}", str(value))
            url = f"http://127.0.0.1:{server.server_port}"
            return keys.main(["report", "--service", service, "--url", url, *options])

    for name in os.environ.keys() - {"AWS_EC2_METADATA_DISABLED"}:
        if name.startswith("AWS_"):
            monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("AWS_ENDPOINT_URL", settings.S3_ENDPOINT)
    monkeypatch.setenv(keys.TOKEN, issue_token(estate.operator, "keys", actor=estate.operator))
    with make_server("127.0.0.1", 0, get_wsgi_application(), handler_class=Quiet) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield run
        server.shutdown()


def test_keys_are_tried_and_reported_without_their_secrets(report, settings, tmp_path, capsys):
    key, secret = settings.S3_ACCESS_KEY_ID, settings.S3_SECRET_ACCESS_KEY
    profile = f"[duck]\naws_access_key_id={key}\naws_secret_access_key={secret}\n"
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(profile)
    narrow = open_issuer().mint(Scope.of(open_store().location("t/1"), writable=True), uuid4())
    vended = {name: getattr(narrow, name) for name in ("access_key_id", "secret_access_key")}

    assert report("writer", access_key_id=key, secret_access_key=secret) == 0
    assert report("duck", profile="duck") == 0
    assert report("laptop", access_key_id="rotated", secret_access_key="long-ago") == 0
    assert report("job", "--prefix=t/1/", session_token=narrow.session_token, **vended) == 0

    assert ReportedKey.objects.get(service="job", works=True).scope == "prefix"
    assert open_findings() == {
        ("shared-key", "duck, writer"),
        ("static-key", "duck"),
        ("static-key", "writer"),
        ("dead-key", "laptop"),
    }
    kept = [*ReportedKey.objects.values(), *AuditRecord.objects.values(), capsys.readouterr()]
    assert secret not in str(kept)


def test_what_could_not_be_tried_or_sent_is_an_error(report, settings, monkeypatch, capsys):
    key = {
        "access_key_id": settings.S3_ACCESS_KEY_ID,
        "secret_access_key": settings.S3_SECRET_ACCESS_KEY,
    }
    [closed] = free_ports(1)

    assert report("a", f"--endpoint=http://127.0.0.1:{closed}", **key) == 1
    assert report("a", "--bucket=absent", **key) == 1
    assert report("a") == 1
    monkeypatch.setenv(keys.TOKEN, "wrong")
    assert report("a", **key) == 1

    causes = ("Could not try", "NoSuchBucket", "no key", "refused with 401")
    lines = [line for line in capsys.readouterr().err.splitlines() if "WARNING" not in line]
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))
    assert not ReportedKey.objects.exists()


def test_a_service_speaks_for_itself_and_only_an_owner_withdraws(estate):
    for outsider in (estate.west_app, estate.viewer):
        assert refusal(estate.api(outsider).post("/keys", REPORT)) == (403, "forbidden")
    assert refusal(estate.api().post("/keys", REPORT | {"fingerprint": "secret"}))[0] == 400
    path = f"/api/v1/keys/{estate.api().post('/keys', REPORT).json()['id']}"
    assert estate.api(estate.west_app).get("/keys").json()["count"] == 0

    assert refusal(estate.api().client.delete(path)) == (403, "forbidden")
    assert estate.api(estate.owner).client.delete(path).status_code == 204

    assert not ReportedKey.objects.exists()
    records = AuditRecord.objects.filter(action__startswith="key-").order_by("at")
    assert list(records.values_list("action", "actor__name")) == [
        ("key-reported", "east-app"),
        ("key-withdrawn", "owner"),
    ]
