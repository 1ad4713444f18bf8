"""Runs tests on a real Lakekeeper if the environment names one. See docs/contributing/tests.md."""

import os
from contextlib import contextmanager
from uuid import uuid4

import pytest

from storage.catalog import TableRef
from storage.catalog.config import Login, Upstream
from tests.storage.catalog.upstream.client import ADMIN, SERVER, Client, namespace_path
from tests.storage.catalog.upstream.stand_in import standing_in
from tests.support.servers import minio

OPERATOR = "operator"


def setting(name, default=None):
    return os.environ.get(f"LAKEKEEPER_TEST_{name}", default)


class RealLakekeeper(Client):
    """Each test has a project of its own, which is deleted afterwards."""

    def __init__(self):
        self.url, self.token_url = setting("URL").rstrip("/"), setting("TOKEN_URL")
        self.scope, self.project, self._created = setting("SCOPE", "lakekeeper"), None, []
        names = {OPERATOR: "OPERATOR", ADMIN: "ADMIN", SERVER: "SERVER"}
        self.credentials = {role: setting(name) for role, name in names.items()}
        self.users = {role: self._user(role) for role in (ADMIN, SERVER)}
        self._inactive = []
        self.project = self.new_project()

    def config(self, **more):
        key = (
            minio.settings[f"CARBON_S3_{each}"] for each in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
        )
        settings = {
            "url": f"{self.url}/catalog",
            "kind": "lakekeeper",
            "login": Login(credential=self.credentials[SERVER]),
            "admin_login": Login(credential=self.credentials[ADMIN]),
            "token_url": self.token_url,
            "scope": self.scope,
            "project": self.project,
            "user": self.users[SERVER],
            "storage_key": ":".join(key),
            "seconds": 120,
        }
        return Upstream(**settings | more)

    def new_project(self):
        named = {"project-name": f"carbon-test-{uuid4()}"}
        project = self.manage("POST", "project", named, login=OPERATOR)["project-id"]
        self._created.append(project)
        writes = {"writes": [{"type": "project_admin", "user": self.users[ADMIN]}]}
        there = {"login": OPERATOR, "headers": {"x-project-id": project}}
        self.manage("POST", "permissions/project/assignments", writes, **there)
        return project

    def deactivate(self, warehouse_id):
        super().deactivate(warehouse_id)
        self._inactive.append(warehouse_id)

    def delete_projects(self):
        for warehouse_id in self._inactive:
            self.manage("POST", f"warehouse/{warehouse_id}/activate")
        for project in self._created:
            self.project = project
            for warehouse in self.manage("GET", "warehouse")["warehouses"]:
                self._delete_warehouse(warehouse["warehouse-id"])
            self.manage("DELETE", "project", login=OPERATOR)

    def _delete_warehouse(self, key):
        everything = {"recursive": "true", "force": "true", "purge": "false"}
        for namespace in self.do("GET", f"/catalog/v1/{key}/namespaces")["namespaces"]:
            self.do("DELETE", namespace_path(TableRef(key, namespace, "")), **everything)
        self.manage("DELETE", f"warehouse/{key}", force="true")

    def _user(self, role):
        itself = {"update-if-exists": True, "name": role, "user-type": "application"}
        return self.manage("POST", "user", itself, login=role)["id"]


@contextmanager
def _real():
    server = RealLakekeeper()
    try:
        yield server
    finally:
        server.delete_projects()


@pytest.fixture
def lakekeeper(planes, settings):
    """The real one or else the stand-in, as Carbon's catalog."""
    with _real() if setting("URL") else standing_in() as server:
        settings.CATALOGS = (server.config(),)
        yield server
