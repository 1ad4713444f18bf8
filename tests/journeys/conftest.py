"""The demo at P5, for the journeys that start there."""

import psycopg
import pytest

from tests.journeys.migration_steps import IN_MODE_ICEBERG, IN_MODE_OFF, NATIVE
from tests.support.rest import RestClient, eventually
from tests.support.stack import running_copy

UNJUDGED = "SELECT FROM carbon.governance_observation WHERE outcome = 'unjudged'"


@pytest.fixture(scope="session")
def home_at_p5(demo_home, tmp_path_factory):
    with running_copy(demo_home, tmp_path_factory.mktemp("p5")) as stack:
        _take_to_p5(stack)
    return stack.home


@pytest.fixture
def stack_at_p5(home_at_p5, tmp_path):
    with running_copy(home_at_p5, tmp_path) as stack:
        yield stack


def _take_to_p5(stack):
    """The decisions that the first journey takes in the browser."""
    owner, operator, app = (RestClient.of(stack, n) for n in ("owner", "operator", "aerodata-app"))

    def decide(kind, **params):
        owner.decide(operator, kind, **params)

    def dataset(name):
        return owner(f"/objects?name={name}")["results"][0]["id"]

    def read_through(ports):
        for port in ports * 5:
            app.ask(f"/objects/{native}/rows?limit=1&port={port}")

    def every_read_is_judged():
        with psycopg.connect(stack.local["database_url"]) as database:
            return not database.execute(UNJUDGED).rowcount

    native = dataset(NATIVE)
    decide("set-phase", phase="P1")
    decide("declare-substrate", object=dataset("fighter_jets"), resolution="keep-catalog")
    decide("set-phase", phase="P2")
    decide("set-phase", phase="P3")
    for ports in (IN_MODE_OFF, IN_MODE_ICEBERG):
        read_through(ports)
        eventually(every_read_is_judged)
        for port in ports:
            decide("port-authority", port=port, steps=[100])
        read_through(ports)
        for port in ports:
            eventually(lambda port=port: owner(f"/ports/{port}")["canary"]["state"] == "passed")
    decide("set-phase", phase="P4")
    decide("close-sync", object=dataset("runway_inspections"))
    decide("set-phase", phase="P5")
