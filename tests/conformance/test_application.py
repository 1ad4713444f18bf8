"""The TypeScript client: its own tests, its generated types, and a program on a real Carbon."""

import json
import os
import subprocess
from itertools import product
from pathlib import Path
from uuid import UUID

import psycopg
import pytest
import requests
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.renderers import OpenApiJsonRenderer

from governance.api.rows import RouteSerializer
from governance.door import routing
from tests.support.application import facts_by_the_guide
from tests.support.rest import eventually

pytestmark = pytest.mark.timeout(600)

CLIENT = Path(__file__).parents[2] / "clients" / "typescript"
SAMPLES = 100
FOUND = """
from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.access.tokens import issue_token
from governance.datasets.tenants import create_tenant
from governance.models import Principal, Privilege

owner = Principal.objects.get(name="owner")
service = create_principal("product", "service", role="operator", actor=owner)
grant(service, Privilege, create_tenant("east", "East", actor=owner), actor=owner)
print(issue_token(service, "client", actor=owner))
"""


def run(*command, given=None):
    done = subprocess.run(command, cwd=CLIENT, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Carbon:
    """As seen over REST by the application's service, which proposes, and an owner."""

    def __init__(self, stack):
        founded = stack.carbon("shell", "--no-imports", "-c", FOUND)
        assert founded.returncode == 0, founded.stderr
        self.url, self.local, self.token = stack.url, stack.local, founded.stdout.strip()

    def call(self, path, body=None, token=None):
        answer = requests.request(
            "GET" if body is None else "POST",
            f"{self.url}/api/v1{path}",
            json=body,
            headers={"Authorization": f"Bearer {token or self.token}"},
            timeout=60,
        )
        assert answer.ok, answer.text
        return answer.json()

    def decide(self, kind, **params):
        proposed = self.call("/decisions", {"kind": kind, "params": params, "reason": "A test."})
        path = f"/decisions/{proposed['id']}"
        self.call(f"{path}/approve", {}, self.local["logins"]["owner"]["token"])
        eventually(lambda: self.call(path)["state"] == "applied")

    def facts(self, dataset_id):
        with psycopg.connect(self.local["database_url"]) as database:
            return facts_by_the_guide(database, dataset_id)

    def verdict(self, port):
        eventually(lambda: self.call(f"/ports/{port}")["canary"]["state"] != "running")
        return self.call(f"/ports/{port}")


@pytest.fixture(scope="module")
def carbon(typescript_client, empty_stack):
    return Carbon(empty_stack)


@pytest.fixture
def node(carbon):
    """Has test/application.ts run one of its commands."""
    environment = os.environ | {"CARBON_URL": carbon.url, "CARBON_TOKEN": carbon.token}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    program = ["node", "dist/test/application.js"]
    with subprocess.Popen(program, cwd=CLIENT, env=environment, **pipes) as process:

        def ask(*command):
            process.stdin.write(json.dumps(command, default=str) + "\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield ask
    assert process.returncode == 0


def birth(name, **more):
    columns = [{"name": "id", "type": "long", "required": True}]
    return {"workspace": "east", "name": name, "columns": columns, "identity": ["id"], **more}


@pytest.fixture(scope="module")
def mirror(carbon):
    """The facts of one that has caught up."""
    made = carbon.call("/objects", birth("mirror", storage_backend="postgres"))["id"]
    carbon.decide("set-write-flag", object=made, mode="mirror")
    carbon.call(f"/objects/{made}/rows", {"rows": [{"id": 1}]})
    eventually(lambda: carbon.facts(made)["caught_up"])
    return carbon.facts(made)


def sees(node, port, facts, substrate):
    """By the client's own polling."""

    def seen():
        route = node("route", port, facts)
        return (route["substrate"], route["basis"]) == (substrate, "snapshot")

    return eventually(seen)


def flip(carbon, node, port, mirror):
    carbon.decide("add-port", name=port)
    sees(node, port, mirror, "postgres")
    carbon.decide("port-mode", port=port, steps=[100])
    sees(node, port, mirror, "iceberg")


def test_the_clients_own_tests_pass_with_the_shared_vectors(typescript_client):
    tests = CLIENT.glob("dist/test/*.test.js")

    report = run("node", "--test", "--test-reporter=tap", *tests)

    vectors = json.loads((CLIENT / "test/routing-vectors.json").read_bytes())
    assert all(f" - {case['name']}\n" in report for case in vectors["cases"])


def test_the_generated_types_are_up_to_date(typescript_client):
    document = OpenApiJsonRenderer().render(SchemaGenerator().get_schema(public=True), None, {})

    generated = run("node", "generate.mjs", "--print", given=document.decode())

    assert generated == (CLIENT / "src/api.ts").read_text(), "See docs/contributing/tests.md."


def test_the_client_needs_no_package_to_run_and_names_no_registry():
    packages = json.loads((CLIENT / "package-lock.json").read_bytes())["packages"]

    assert "dependencies" not in packages.pop("")
    assert all(each["dev"] and "resolved" not in each for each in packages.values())


def test_the_client_and_the_door_agree_on_every_combination_to_the_word(node):
    either, cases, routes = (True, False), [], []
    for n, (declared, sealed, caught_up, identity, strict, share, mode, wide, shared) in enumerate(
        product(
            *(("postgres", "iceberg"), either, either, (*either, None), either, (0, 50, 100)),
            *(("off", "shadow", "iceberg"), either, either),
        )
    ):
        dataset = routing.DatasetFacts(UUID(int=n), declared, sealed, caught_up, identity)
        port = routing.PortFacts("export", strict, share)
        flagged, of_port = None if wide else dataset.id, None if shared else port.name
        group = {"port": of_port, "mode": mode, "datasets": flagged and [flagged]}
        cases += [(vars(dataset), vars(port), [group]), (vars(dataset), None, [])]
        routes.append(routing.route(dataset, port, {(flagged, of_port): mode}))
        routes.append(routing.route_without_port(declared, sealed=sealed))

    assert node("routeAll", cases) == RouteSerializer(routes, many=True).data


def test_a_birth_whose_answer_is_lost_makes_one_object(carbon, node):
    node("loseNextAnswerTo", "/objects")

    made = node("create", birth("orders"))

    assert node("statuses") == [201, 201]
    assert [each["id"] for each in carbon.call("/objects?name=orders")["results"]] == [made["id"]]
    assert node("create", birth("orders"))["refused"] == "name-taken"
    assert node("create", birth("x", tier="tin")) == {"refused": "invalid", "fields": ["tier"]}


def test_a_flip_reaches_the_application_and_its_reads_pass_the_canary(carbon, node, mirror):
    flip(carbon, node, "export", mirror)
    eventually(lambda: 304 in node("statuses"))
    assert node("route", "export", mirror | {"caught_up": False})["substrate"] == "postgres"
    asked, local = node("route", "export", mirror["id"]), node("route", "export", mirror)
    assert asked | {"basis": "snapshot", "routedAt": 0} == local | {"routedAt": 0}
    assert node("route", "exprot", mirror) == {"refused": "invalid", "fields": ["port"]}

    node("loseNextAnswerTo", "/observations")
    node("read", SAMPLES - 1, "export", mirror, {})
    node("flush")
    assert carbon.call("/ports/export")["samples"] == SAMPLES - 1
    assert carbon.call("/ports/export")["canary"]["state"] == "running"
    node("read", 1, "export", mirror, {})

    port = carbon.verdict("export")
    assert (port["canary"]["state"], port["mode"], port["iceberg_ms"]) == ("passed", "iceberg", 7)
    [error] = node("errors")
    assert "the answer was lost" in error


@pytest.mark.parametrize(
    ("port", "seen", "because"),
    [
        ("differs", {"sidesAgreed": False}, "sides differ"),
        ("fails", {"servedFrom": "postgres", "error": "a row"}, "met an error"),
    ],
)
def test_its_bad_reads_fail_the_canary_and_the_rollback_reaches_it(
    carbon, node, mirror, port, seen, because
):
    flip(carbon, node, port, mirror)

    node("read", 3, port, mirror, seen)

    canary = carbon.verdict(port)["canary"]
    assert (canary["state"], because in canary["because"]) == ("rolled-back", True)
    sees(node, port, mirror, "postgres")
    assert node("errors") == []
