"""A tenant beside the demo's, an owner who holds every privilege in it, and things to name."""

import json
from datetime import UTC, datetime, timedelta
from functools import cached_property
from uuid import uuid4

import requests

from tests.conformance.fuzz.fuzzed_requests import JSON

# The stack is another process with settings of its own, so the tenant is founded from inside it.
FOUND = """
import json
from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.access.tokens import issue_token
from governance.datasets.tenants import create_tenant
from governance.models import Installation, Phase, Principal, Privilege

owner = Principal.objects.get(name="owner")
tenant = create_tenant("{slug}", "{slug}", actor=owner)
service = create_principal("{slug}-service", "service", role="operator", actor=owner)
grant(owner, Privilege, tenant, actor=owner)
Installation.objects.update(phase=Phase.P2)  # From which a port can be replayed.
print(json.dumps([issue_token(each, "{slug}", actor=owner) for each in (owner, service)]))
"""
LEGS = {"type": "list", "element": "int", "element-required": False}
COLUMNS = [
    {"name": "id", "type": "long", "required": True, "doc": "The key."},
    {"name": "tail", "type": "string"},
    {"name": "at", "type": "timestamptz"},
    {"name": "fare", "type": "decimal(9,2)"},
    {"name": "miles", "type": "double"},
    {"name": "legs", "type": LEGS},
]
ROW = {"tail": "N1", "at": "2024-05-31T17:30:00Z", "fare": "1.50", "miles": 2.5, "legs": [1]}


def new_name():
    return f"n{uuid4().hex[:12]}"


def tomorrow():
    return (datetime.now(UTC) + timedelta(1)).isoformat()


class Scene:
    """A method makes a new thing each time. A property is made once, and is never dropped."""

    def __init__(self, stack):
        self.url, self.tenant = stack.url, new_name()
        done = stack.carbon("shell", "--no-imports", "-c", FOUND.format(slug=self.tenant))
        assert done.returncode == 0, done.stderr
        self.token, self._service_token = json.loads(done.stdout)
        self._session = requests.Session()
        self._session.trust_env = False

    def send(self, request, *, as_service=False):
        token = self._service_token if as_service else self.token
        request.headers["Authorization"] = f"Bearer {token}"
        prepared = request.prepare()
        assert prepared.url.startswith(f"{self.url}/")
        return self._session.send(prepared, allow_redirects=False, timeout=300)

    def call(self, method, path, body=None, **sender):
        request = requests.Request(method, self.url + path, {"Accept": JSON}, json=body)
        response = self.send(request, **sender)
        assert response.ok, response.text
        return response.json() if response.content else None

    def post(self, path, body=None, **sender):
        return self.call("POST", f"/api/v1{path}", body or {}, **sender)

    def first(self, path):
        return self.call("GET", f"/api/v1{path}")["results"][0]

    def birth(self, **more):
        named = {"workspace": self.tenant, "name": new_name()}
        return named | {"columns": COLUMNS, "identity": ["id"]} | more

    def born(self, substrate="postgres"):
        return self.post("/objects", self.birth(storage_backend=substrate))

    def filled(self, substrate):
        table = self.born(substrate)
        self.post(f"/objects/{table['id']}/rows", {"rows": [ROW | {"id": n} for n in range(3)]})
        return table

    def dropped(self):
        dataset_id = self.born()["id"]
        self.call("DELETE", f"/api/v1/objects/{dataset_id}")
        return dataset_id

    def pending(self):
        """Another's, so that the owner may approve it, and harmless once approved."""
        asked = {"kind": "add-port", "params": {"name": new_name()}, "reason": "To fuzz."}
        return self.post("/decisions", asked, as_service=True)["id"]

    def plan(self):
        """A running one, which only adds ports. One runs at a time."""
        for each in self.call("GET", "/api/v1/plans")["results"]:
            if each["state"] == "running":
                self.send(requests.Request("POST", f"{self.url}/api/v1/plans/{each['id']}/cancel"))
        steps = [{"kind": "add-port", "params": {"name": new_name()}}]
        asked = {"kind": "run-plan", "params": {"steps": steps}, "reason": "To fuzz."}
        filed = self.post("/decisions", asked, as_service=True)["id"]
        return self.post(f"/decisions/{filed}/approve")["id"]

    def lease(self):
        return self.post("/leases", {"objects": [self.tables["iceberg"]["id"]]})["id"]

    def statement(self):
        sql = f"SELECT id FROM {self.tables['postgres']['name']}"
        return {"workspace": self.tenant, "sql": sql, "catalog": "main", "schema": "default"}

    @cached_property
    def tables(self):
        return {substrate: self.filled(substrate) for substrate in ("iceberg", "postgres")}

    @cached_property
    def query(self):
        return self.post("/sql", self.statement())["id"]

    @cached_property
    def applied(self):
        return self.post(f"/decisions/{self.pending()}/approve")["id"]

    @cached_property
    def port(self):
        return self.call("GET", f"/api/v1/decisions/{self.applied}")["params"]["name"]

    @cached_property
    def prefix(self):
        config = self.call("GET", f"/iceberg/v1/config?warehouse={self.tenant}")
        return config["overrides"]["prefix"]
