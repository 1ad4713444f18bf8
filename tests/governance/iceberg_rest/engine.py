"""A client that speaks the spec's JSON, and the requests that tests send most."""

import time
from datetime import timedelta
from urllib.parse import quote
from uuid import uuid4

import orjson
from django.test import Client

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.access.tokens import issue_token
from storage.objects import open_store
from tests.support.credentials import Holder
from tests.support.estate import sql

FIELDS = [
    {"id": 1, "name": "id", "type": "long", "required": True},
    {"id": 2, "name": "tail", "type": "string", "required": False},
]
SCHEMA = {"type": "struct", "fields": FIELDS}
VENDED, SIGNED = "vended-credentials", "remote-signing"

_client = Client()  # One for all: each new one loads the middleware again.


class Engine:
    user_agent = None

    def __init__(self, estate, principal=None, workspace=None):
        self.principal = principal or estate.app
        steward = self.principal if self.principal.kind == "person" else estate.owner
        self.token = issue_token(self.principal, "engine", actor=steward)
        self.prefix = (workspace or estate.east).catalogs.get(is_default=True).id

    @classmethod
    def holding(cls, estate, privileges, on):
        principal = create_principal(f"engine-{uuid4().hex[:8]}", "service", actor=estate.owner)
        grant(principal, privileges, on, actor=estate.owner)
        return cls(estate, principal)

    def send(self, method, path, body=None, *, key=None, way=None, etag=None):
        """A path that starts with a slash is not under the prefix."""
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Idempotency-Key": key,
            "X-Iceberg-Access-Delegation": way,
            "If-None-Match": etag,
            "User-Agent": self.user_agent,
        }
        return _client.generic(
            method,
            f"/iceberg{path}" if path.startswith("/") else f"/iceberg/v1/{self.prefix}/{path}",
            body if isinstance(body, bytes) else b"" if body is None else orjson.dumps(body),
            "application/json",
            headers={name: value for name, value in headers.items() if value},
        )

    def create(self, name="flights", namespace="default", *, key=None, way=None, **more):
        body = {"name": name, "schema": SCHEMA, **more}
        return self.send("POST", f"namespaces/{namespace}/tables", body, key=key, way=way)

    def stage(self, name="flights", **more):
        return ok(self.create(name, **{"stage-create": True}, **more))

    def load(self, name="flights", namespace="default", **options):
        return self.send("GET", table(name, namespace), **options)

    def commit(self, *updates, name="flights", requires=(), key=None):
        return self.send(
            "POST", table(name), {"requirements": requires, "updates": updates}, key=key
        )

    def commit_staged(self, staged, *updates, name="flights"):
        whole = [
            {"action": "assign-uuid", "uuid": staged["metadata"]["table-uuid"]},
            {"action": "add-schema", "schema": SCHEMA},
            {"action": "set-current-schema", "schema-id": -1},
            {"action": "add-spec", "spec": {"fields": []}},
            {"action": "set-default-spec", "spec-id": -1},
            {"action": "add-sort-order", "sort-order": {"fields": []}},
            {"action": "set-default-sort-order", "sort-order-id": -1},
        ]
        return self.commit(*whole, *updates, name=name, requires=[{"type": "assert-create"}])

    def register(self, file, name="adopted", **more):
        body = {"name": name, "metadata-location": file, **more}
        return self.send("POST", "namespaces/default/register", body)

    def create_namespace(self, *levels, **properties):
        return self.send("POST", "namespaces", {"namespace": levels, "properties": properties})

    def names(self, kind="tables", namespace="default"):
        listed = ok(self.send("GET", f"namespaces/{namespace}/{kind}"))
        return [each["name"] for each in listed["identifiers"]]


def table(name="flights", namespace="default"):
    return f"namespaces/{namespace}/tables/{quote(name, safe='+')}"


def identifier(name, *levels):
    return {"namespace": levels or ["default"], "name": name}


def ok(response):
    assert response.status_code in (200, 204), response.content
    return response.json() if response.content else None


def error(response):
    model = response.json()["error"]
    assert model["code"] == response.status_code
    return response.status_code, model["type"].removesuffix("Exception")


def set_property(name, value="yes"):
    return {"action": "set-properties", "updates": {name: value}}


def appending(metadata, rows=1, **more):
    """The requirement and the updates of an append to the table as it was loaded."""
    parent = metadata["refs"].get("main", {}).get("snapshot-id")
    before = next((s["summary"] for s in metadata["snapshots"] if s["snapshot-id"] == parent), {})
    total = int(before.get("total-records", 0)) + rows
    snapshot = {
        "snapshot-id": uuid4().int >> 66,
        "parent-snapshot-id": parent,
        "sequence-number": metadata["last-sequence-number"] + 1,
        "timestamp-ms": int(time.time() * 1000),
        "manifest-list": f"{metadata['location']}/metadata/{uuid4()}.avro",
        "summary": {"operation": "append", "total-records": str(total), "total-files-size": "64"},
    } | more
    ref = {"ref-name": "main", "type": "branch", "snapshot-id": snapshot["snapshot-id"]}
    requires = [{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": parent}]
    return requires, [
        {"action": "add-snapshot", "snapshot": snapshot},
        {"action": "set-snapshot-ref", **ref},
    ]


def holder(result):
    config = result["storage-credentials"][0]["config"]
    names = ("endpoint", "region", "access_key_id", "secret_access_key", "session_token")
    return Holder({name: config[f"s3.{name.replace('_', '-')}"] for name in names})


def files(location):
    store = open_store()
    return {store.location(each.key) for each in store.list(location)}


def age(**by):
    """Brings every expiry nearer. The store refuses a client whose own clock has moved."""
    for name in ("catalog_table", "governance_drop", "governance_stagedtable"):
        sql(f"UPDATE {name} SET expires_at = expires_at - %s", timedelta(**by))
