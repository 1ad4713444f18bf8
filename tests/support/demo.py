"""The demo estate after its first census: built once, and put back for each test."""

import json
from dataclasses import dataclass

import pytest
from django.core.management import call_command

from governance.census import runs
from governance.models import Census, Dataset, Principal, Workspace
from tests.support.estate import Api
from tests.support.planes import Snapshot, disconnect


def _named(name):
    return property(lambda demo: demo.dataset(name))


@dataclass(frozen=True)
class Demo:
    """Each lookup reads the database afresh."""

    logins: dict[str, dict[str, str]]

    fighter_jets = _named("fighter_jets")
    leftover = _named("fleet_register")
    native = _named("fuel_uplifts_archive")
    mirror = _named("waypoints")
    stuck = _named("runway_inspections")
    no_identity = _named("radar_plots")
    foreign = _named("seat_maps")
    gold = _named("gold_flights")

    def dataset(self, name):
        return Dataset.objects.with_related().with_oracle().get(name=name)

    def principal(self, name):
        return Principal.objects.get(name=name)

    def workspace(self, slug):
        return Workspace.objects.get(slug=slug)

    def api(self, name):
        return Api(self.logins[name]["token"])


def take_census():
    census = runs.queue(Census.Trigger.SCHEDULE, Principal.system(), send=False)
    runs.run_censuses(wait=True)
    census.refresh_from_db()
    return census


@pytest.fixture(scope="session")
def built_demo(migrated, django_db_blocker, tmp_path_factory):
    logins = tmp_path_factory.mktemp("demo") / "logins.json"
    migrated.restore()
    with django_db_blocker.unblock():
        call_command("setup", demo=True, logins=logins)
        census = take_census()
        assert census.state == Census.State.COMPLETE, (census.error, census.unknowns)
        disconnect()
    return Snapshot.take(), logins.read_text()


@pytest.fixture
def demo(built_demo, planes):
    snapshot, logins = built_demo
    snapshot.restore()
    return Demo(json.loads(logins))
