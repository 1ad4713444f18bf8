import fcntl
import json

import pytest

from tests.support.stack import Stack


@pytest.fixture
def stopped(tmp_path):
    """A home as a power cut leaves it: the files of a running stack, and no process."""
    (tmp_path / "up.lock").touch()
    settings = {"CARBON_DATABASE_URL": "postgresql:///gone", "CARBON_S3_BUCKET": "from-stack"}
    (tmp_path / "settings.json").write_text(json.dumps(settings | {"CARBON_THREADS": "3"}))
    return Stack(tmp_path)


@pytest.mark.slow
def test_a_command_that_needs_the_stack_says_that_it_is_not_running(stopped):
    result = stopped.carbon("migrate")

    assert result.returncode == 1
    assert result.stderr.startswith(f"Carbon is not running on {stopped.home}.")


@pytest.mark.slow
def test_settings_come_from_the_running_stack_and_the_environment_wins(stopped):
    with (stopped.home / "up.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shown = stopped.carbon("diffsettings", CARBON_THREADS="5").stdout

    assert "S3_BUCKET = 'from-stack'" in shown
    assert "THREADS = 5" in shown


@pytest.mark.slow
def test_help_needs_no_stack_and_lists_carbons_commands_first(stopped):
    shown = stopped.carbon("--help").stdout

    assert shown.index("  up ") < shown.index("  setup ") < shown.index("migrate")


@pytest.mark.parametrize("port", ["0", "65536", "http"])
def test_a_port_out_of_range_is_misuse(stopped, port):
    result = stopped.carbon("up", "--port", port)

    assert result.returncode == 2
    assert "is not a port" in result.stderr


@pytest.mark.parametrize("command", [("estate", "check"), ("--help",)])
def test_a_setting_that_is_not_valid_is_named_without_a_traceback(stopped, command):
    result = stopped.carbon(*command, CARBON_CATALOG="lakekeper")

    assert result.returncode == 2
    assert result.stderr.startswith("A CARBON_* variable is not valid: A catalog is one of")
