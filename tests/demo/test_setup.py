import json
import subprocess
import time

import pytest
from django.contrib.auth import authenticate
from django.core.management import CommandError, call_command
from django.http import HttpRequest

from carbon.local.probes import is_set_up
from governance.access import audit, tokens
from governance.access.principals import change_principal
from governance.models import Installation, Principal
from storage.catalog import TableRef, open_catalog_as_admin
from storage.objects import open_store
from storage.tables.table import table_definition
from tests.demo.counting import LOOSE, count, keys_under_no_live_table
from tests.support.estate import SHAPE, everything, sql
from tests.support.stack import CARBON


@pytest.fixture
def logins(tmp_path):
    return tmp_path / "logins.json"


def assert_owner_can_log_in(text):
    login = json.loads(text)["owner"]
    assert tokens.authenticate(login["token"]).is_owner
    assert authenticate(HttpRequest(), username="owner", password=login["password"]).is_owner


def test_a_new_installation_is_at_p5_with_one_owner_and_is_founded_once(planes, logins):
    call_command("setup", logins=logins)
    assert Installation.current_phase() == "P5"
    assert logins.stat().st_mode & 0o777 == 0o600
    before = everything(), logins.read_text()
    call_command("setup", logins=logins)
    assert (everything(), logins.read_text()) == before
    assert_owner_can_log_in(logins.read_text())


def test_a_start_skips_setup_only_where_it_would_neither_found_nor_refuse(planes, logins):
    assert not is_set_up(demo=False)
    call_command("setup", logins=logins)
    assert is_set_up(demo=False)
    assert not is_set_up(demo=True)


def test_without_a_file_the_logins_are_printed_once(planes, capsys):
    call_command("setup")
    assert_owner_can_log_in(capsys.readouterr().out)
    call_command("setup")
    assert capsys.readouterr().out == ""


def test_nothing_is_founded_whose_logins_cannot_be_kept(planes, logins):
    with pytest.raises(CommandError, match="Cannot write the logins"):
        call_command("setup", logins=logins / "no" / "such-folder.json")
    assert count("governance_installation") == count("governance_principal") == 0
    call_command("setup", logins=logins)
    assert_owner_can_log_in(logins.read_text())


def test_a_demo_starts_again_with_or_without_the_flag(demo, logins):
    before = everything()
    call_command("setup", demo=True, logins=logins)
    call_command("setup", logins=logins)
    assert everything() == before
    assert not logins.exists()
    assert is_set_up(demo=True)
    assert is_set_up(demo=False)


def put_object():
    open_store().put(open_store().location("reports/2025.csv"), b"theirs")


def create_table():
    catalog = open_catalog_as_admin()
    shared = catalog.create_warehouse("lakehouse", "warehouse/")
    catalog.create_table(TableRef(shared.id, ("sales",), "orders"), table_definition(SHAPE, {}))


@pytest.mark.parametrize(
    ("occupy", "cause"),
    [
        (lambda: call_command("setup"), "not a demo"),
        (
            lambda: sql("INSERT INTO workspaces (slug, name) VALUES ('a', 'A')"),
            "rows in workspaces",
        ),
        (lambda: open_catalog_as_admin().create_warehouse("sales", "s/"), "warehouse sales"),
        (create_table, "tables in lakehouse"),
        (put_object, "reports/2025.csv"),
    ],
)
def test_the_demo_is_refused_where_somebody_keeps_data(planes, logins, occupy, cause):
    occupy()
    before = everything()
    with pytest.raises(CommandError, match=f"{cause}.*another CARBON_HOME"):
        call_command("setup", demo=True, logins=logins)
    assert everything() == before
    assert not logins.exists()


def test_the_demo_is_refused_in_another_applications_database(planes):
    sql("CREATE TABLE public.orders (id int)")
    try:
        with pytest.raises(CommandError, match=r"public\.orders"):
            call_command("setup", demo=True)
    finally:
        sql("DROP TABLE public.orders")


@pytest.mark.exhaustive
def test_a_build_cut_short_is_finished_by_the_next_start(planes, logins):
    with subprocess.Popen([*CARBON, "setup", "--demo", f"--logins={logins}"]) as builder:
        while count("catalog_table") < 12:
            assert builder.poll() is None
            time.sleep(0.02)
        builder.kill()
    put_object()
    # And again, at the last step before the commit.
    with pytest.raises(CommandError, match="Cannot write the logins"):
        call_command("setup", demo=True, logins=logins / "no" / "such-folder.json")
    assert count("governance_installation") == count("datasets") == 0
    assert not is_set_up(demo=True)

    call_command("setup", logins=logins)

    assert_owner_can_log_in(logins.read_text())
    assert (Installation.current_phase(), count("datasets")) == ("P0", 123)
    states = sql("SELECT state, count(*) FROM catalog_table GROUP BY state")
    assert dict(states) == {"live": 188, "dropped": 6}
    assert count("governance_binding JOIN catalog_table ON uuid = table_uuid") == 112
    assert keys_under_no_live_table() == LOOSE | {"reports/2025.csv"}


def test_a_locked_out_owner_gets_a_new_password(planes, logins, capsys):
    call_command("setup", logins=logins)
    call_command("password", "owner")
    password = capsys.readouterr().out.strip()
    owner = authenticate(HttpRequest(), username="owner", password=password)
    assert not owner.check_password(json.loads(logins.read_text())["owner"]["password"])
    latest = audit.timeline(owner).first()
    assert (latest.action, latest.actor, latest.detail) == (
        "password-reset",
        Principal.system(),
        {},
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [("ghost", "nobody named"), ("east-app", "Only a person"), ("viewer", "deactivated")],
)
def test_only_an_active_person_gets_a_password(estate, name, cause):
    change_principal(estate.viewer, role="viewer", is_active=False, groups=[], actor=estate.owner)
    with pytest.raises(CommandError, match=cause):
        call_command("password", name)
