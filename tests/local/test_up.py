"""`carbon up` as its user meets it. A start takes seconds, so each test looks at a whole run."""

import os
import signal
import socket
import stat
import time
from contextlib import suppress
from urllib.parse import urlsplit

import psycopg
import pytest
import requests

from carbon.local import binaries
from carbon.local.ports import LOOPBACK, free_ports
from storage.objects import ObjectStore
from tests.support.servers import minio, postgres, valkey
from tests.support.stack import Stack


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def assert_failed_plainly(stack, *phrases):
    assert stack.wait() == 1
    for phrase in phrases:
        assert phrase in stack.output
    assert "\nTraceback" not in stack.output
    assert stack.processes() == {}
    assert not (stack.home / "local.json").exists()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Awkward in every way: private, with spaces, and too long for a Unix socket."""
    private = tmp_path_factory.mktemp("private")
    private.chmod(0o700)
    return private / ("it's a long way " * 8 + "down") / "home"


@pytest.fixture
def stack(home):
    with Stack(home) as stack:
        yield stack


@pytest.mark.slow
def test_it_serves_guards_its_secrets_and_stops_on_ctrl_c(stack):
    local = stack.start().local
    owner = local["logins"]["owner"]

    assert requests.get(f"{local['url']}/readyz").json()["object_store"] == "ok"
    assert local["url"] in stack.output
    assert owner["password"] in stack.output
    assert stack.carbon("migrate", "--check").returncode == 0

    assert {mode(path) for path in stack.home.glob("*.json")} == {0o600}
    assert mode(stack.home) == mode(stack.home.parents[1]) == 0o700
    logs = [path.read_text() for path in (stack.home / "logs").iterdir()]
    visible = "".join([*stack.processes().values(), *logs, stack.output])
    database_password = urlsplit(local["database_url"]).password
    for secret in database_password, local["s3"]["secret_access_key"], owner["token"]:
        assert secret not in visible

    with Stack(stack.home) as second:
        assert second.launch().wait() == 1
        assert f"already running on {stack.home} (process {stack.process.pid})" in second.output
    assert stack.local == local

    assert stack.stop(signal.SIGINT) == 0
    assert stack.processes() == {}
    assert not (stack.home / "local.json").exists()
    assert "Carbon is not running" in stack.carbon("migrate").stderr


@pytest.mark.exhaustive
def test_a_start_right_after_sigkill_finds_the_data_and_no_strays(stack):
    before = stack.start().local
    with psycopg.connect(before["database_url"]) as database:
        database.execute("CREATE TABLE public.kept AS SELECT 7")
    ObjectStore(**before["s3"]).put("s3://lakehouse/kept", b"bytes")

    stack.stop(signal.SIGKILL)

    with Stack(stack.home, port=stack.port) as again:
        after = again.start().local
        assert stack.processes() == {}
        assert after["logins"] == before["logins"]
        with psycopg.connect(after["database_url"]) as database:
            assert database.execute("TABLE public.kept").fetchall() == [(7,)]
        assert ObjectStore(**after["s3"]).get("s3://lakehouse/kept") == b"bytes"
        assert again.stop(signal.SIGTERM) == 0
        assert again.processes() == {}


@pytest.mark.exhaustive
def test_it_never_prints_a_password_that_no_longer_works(stack):
    first = stack.start().local["logins"]["owner"]
    second = stack.carbon("password", "owner").stdout.strip()
    assert stack.local["logins"]["owner"] == first | {"password": second} != first
    stack.stop()

    assert second in stack.start().output
    with psycopg.connect(stack.local["database_url"]) as database:
        database.execute("UPDATE carbon.governance_principal SET password = '!'")
    stack.stop()

    assert second not in stack.start().output
    assert stack.local["logins"]["owner"] == {"token": first["token"]}
    stack.carbon("password", "owner")


@pytest.mark.slow
def test_sigkill_with_no_next_start_leaves_nothing_behind(stack):
    stack.launch().wait_for("Starting the web server")

    stack.stop(signal.SIGKILL)

    for _ in range(300):
        if not stack.processes():
            break
        time.sleep(0.1)
    assert stack.processes() == {}
    assert not (stack.home / "settings.json").exists()


@pytest.mark.slow
def test_it_starts_again_after_every_process_was_killed_at_once(stack):
    stack.launch().wait_for("Preparing the database")
    for how in signal.SIGSTOP, signal.SIGKILL:
        for pid in stack.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, how)
    stack.wait()

    stack.launch().wait_for("Starting the web server")


@pytest.mark.slow
def test_a_child_that_dies_stops_the_rest_and_shows_its_log(stack):
    stack.start()
    (broker,) = [pid for pid, command in stack.processes().items() if "valkey-server" in command]

    os.kill(broker, signal.SIGKILL)

    assert_failed_plainly(stack, "Valkey stopped unexpectedly", "valkey.log", "Ready to accept")


@pytest.mark.slow
def test_a_first_start_that_is_interrupted_stops_cleanly(tmp_path):
    with Stack(tmp_path / "home") as stack:
        stack.launch().wait_for("Starting PostgreSQL")

        assert stack.stop() == 0
        assert stack.processes() == {}
        stack.launch().wait_for("Preparing the database")


@pytest.mark.exhaustive
def test_servers_that_the_settings_name_are_not_started(tmp_path, planes):
    named = postgres.settings | valkey.settings | minio.settings
    with Stack(tmp_path / "home", **named) as stack:
        assert stack.start().local["database_url"] == postgres.url()
        assert {path.name for path in stack.home.iterdir() if path.is_dir()} == {"logs", "run"}


@pytest.mark.slow
def test_a_named_database_that_is_down_is_a_plain_failure(tmp_path):
    nowhere = f"postgresql://carbon:hunter2@{LOOPBACK}:{free_ports(1)[0]}/carbon"
    with Stack(tmp_path / "home", CARBON_DATABASE_URL=nowhere) as stack:
        assert_failed_plainly(stack.launch(), "CARBON_DATABASE_URL", "Connection refused")
        assert "hunter2" not in stack.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CARBON_THREADS", "many", "'many'"),
        ("CARBON_DATABASE_URL", "mysql://carbon@127.0.0.1/carbon", "must start with postgresql://"),
        ("CARBON_BROKER_URL", "pigeon://127.0.0.1", "No such transport: pigeon"),
        ("CARBON_NOTIFY_TEAM", "pigeon://coop", "CARBON_NOTIFY_TEAM is not valid"),
        ("CARBON_S3_BUCKET", "UPPER", "Could not create the bucket 'UPPER'"),
    ],
)
def test_a_bad_setting_is_a_plain_failure(home, variable, value, message):
    with Stack(home, **{variable: value}) as stack:
        assert_failed_plainly(stack.launch(), message)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root runs PostgreSQL as another user")
def test_root_is_told_when_postgresql_cannot_reach_its_programs(tmp_path):
    prefix = binaries.install().parent
    tmp_path.chmod(0o700)
    (tmp_path / prefix.name).symlink_to(prefix)

    with Stack(tmp_path / "home", CARBON_CACHE=str(tmp_path)) as stack:
        assert_failed_plainly(stack.launch(), "Unset CARBON_CACHE")
    assert mode(tmp_path) == 0o700


def test_a_taken_port_is_refused_and_a_stale_local_json_removed(tmp_path):
    with Stack(tmp_path / "home") as stack:
        stack.home.mkdir()
        (stack.home / "local.json").write_text("{}")
        with socket.create_server((LOOPBACK, stack.port), reuse_port=True):
            assert_failed_plainly(stack.launch(), f"Port {stack.port} is already in use")


def test_a_home_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "home").touch()

    assert_failed_plainly(Stack(tmp_path / "home").launch(), "Set CARBON_HOME")
