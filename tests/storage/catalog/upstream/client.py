"""Speaks to a Lakekeeper, real or not, as somebody who goes round Carbon would."""

from urllib.parse import quote

import requests

from storage.catalog.upstream import connect
from tests.storage.catalog.examples import definition

ADMIN, SERVER = "oidc~admin", "oidc~server"


class Client:
    """A subclass gives `url`, `token_url`, `project`, `scope`, `credentials` and `users`. The
    last two are by role: ADMIN administers the project, and SERVER starts with no grant."""

    def ask(self, method, path, body=None, *, login=ADMIN, headers=None, **query):
        client, _, secret = self.credentials[login].partition(":")
        form = {"client_id": client, "client_secret": secret, "scope": self.scope}
        grant = requests.post(self.token_url, form | {"grant_type": "client_credentials"})
        assert grant.ok, grant.text
        token = grant.json()["access_token"]
        sent = {"Authorization": f"Bearer {token}", "x-project-id": self.project} | (headers or {})
        return requests.request(method, self.url + path, json=body, params=query, headers=sent)

    def do(self, method, path, body=None, **options):
        answer = self.ask(method, path, body, **options)
        assert answer.ok, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def manage(self, method, path, body=None, **options):
        return self.do(method, f"/management/v1/{path}", body, **options)

    def assign(self, on, relation, login=SERVER):
        writes = {"writes": [{"type": relation, "user": self.users[login]}]}
        self.manage("POST", f"permissions/{on}/assignments", writes)

    def protect(self, ref, uuid, protected=True):
        path = f"warehouse/{ref.warehouse_id}/table/{uuid}/protection"
        self.manage("POST", path, {"protected": protected})

    def deactivate(self, warehouse_id):
        self.manage("POST", f"warehouse/{warehouse_id}/deactivate")

    def drop(self, ref, kind="tables"):
        self.do("DELETE", f"{namespace_path(ref)}/{kind}/{ref.name}", purgeRequested="false")

    def metadata(self, ref):
        return self.do("GET", f"{namespace_path(ref)}/tables/{ref.name}")["metadata"]

    def every_table(self):
        """The metadata of each table in the project, including those that Carbon holds aside."""
        catalog = connect(self.config())
        return [
            self.metadata(ref)
            for warehouse in catalog.warehouses()
            for routes in [catalog._tables_of(warehouse.id).routes]
            for namespace in routes.descendants()
            for ref in routes.names(namespace)
        ]

    def create_view(self, ref):
        """Returns the location of its metadata file."""
        version = {
            "version-id": 1,
            "timestamp-ms": 1_700_000_000_000,
            "schema-id": 0,
            "summary": {},
            "representations": [{"type": "sql", "sql": "SELECT 1", "dialect": "spark"}],
            "default-namespace": [],
        }
        view = {"schema": definition()["schema"], "view-version": version, "properties": {}}
        created = self.do("POST", f"{namespace_path(ref)}/views", view | {"name": ref.name})
        return created["metadata-location"]


def namespace_path(ref):
    levels = quote("\x1f".join(ref.namespace), safe="")
    return f"/catalog/v1/{ref.warehouse_id}/namespaces/{levels}"
