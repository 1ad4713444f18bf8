"""Runs Keycloak, from Maven, with one realm and on loopback."""

import json
import secrets
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass

import requests

from benchmarks.peers import maven
from carbon.local.children import Child
from carbon.local.ports import LOOPBACK, free_ports
from carbon.local.servers import answers
from tests.conformance.jvm import keyless_environment, require_java

VERSION = "26.7.3"
COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
AUDIENCE = "urn:carbon:api"
SECRET = secrets.token_hex(16)  # Of every client and every person.
PEOPLE = {"ana": ["/platform"], "bo": [], "service-account-laptop": []}


@dataclass(frozen=True)
class Keycloak:
    issuer: str

    @property
    def token_url(self):
        return f"{self.issuer}/protocol/openid-connect/token"

    def service_token(self, client):
        return self._token(grant_type="client_credentials", client_id=client, client_secret=SECRET)

    def token_of(self, person):
        login = {"username": person, "password": SECRET}
        return self._token(grant_type="password", client_id="laptop", **login)

    def _token(self, **form):
        response = requests.post(self.token_url, form)
        assert response.ok, response.text
        return response.json()["access_token"]


@contextmanager
def running_keycloak(folder, carbon_url):
    require_java()
    artifact = f"-Dartifact=org.keycloak:keycloak-quarkus-dist:{VERSION}:tar.gz"
    maven(COPY, artifact, f"-DoutputDirectory={folder}", cwd=folder)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    home, [port] = folder / f"keycloak-{VERSION}", free_ports(1)
    (home / "data/import").mkdir(parents=True)
    (home / "data/import/main-realm.json").write_text(json.dumps(_realm(carbon_url)))
    address = (f"--http-host={LOOPBACK}", f"--http-port={port}")
    server = Child(
        "Keycloak",
        [home / "bin/kc.sh", "start-dev", "--import-realm", "--cache=local", *address],
        log=folder / "keycloak.log",
        env=keyless_environment() | {"JAVA_OPTS_APPEND": "-XX:TieredStopAtLevel=1"},
    )
    try:
        server.wait_until(lambda: answers(port, "/realms/main"), 1200)
        yield Keycloak(f"http://{LOOPBACK}:{port}/realms/main")
    finally:
        server.stop()


def _realm(carbon_url):
    """As docs/how-to/set-up-single-sign-on.md sets it up, and otherwise Keycloak's defaults."""
    audience = _mapper("oidc-audience-mapper", {"included.custom.audience": AUDIENCE})
    groups = _mapper(
        "oidc-group-membership-mapper", {"claim.name": "groups", "id.token.claim": "true"}
    )
    service = {"secret": SECRET, "serviceAccountsEnabled": True}
    return {
        "realm": "main",
        "enabled": True,
        "groups": [{"name": "platform"}],
        "users": [_person(name, member_of) for name, member_of in PEOPLE.items()],
        "clients": [
            {
                "clientId": "carbon",
                "secret": SECRET,
                "redirectUris": [f"{carbon_url}/oidc/callback"],
                "protocolMappers": [groups],
            },
            {
                "clientId": "laptop",
                "publicClient": True,
                "directAccessGrantsEnabled": True,
                "protocolMappers": [audience, groups],
            },
            {"clientId": "Nightly-ETL", "protocolMappers": [audience], **service},
            {"clientId": "elsewhere", **service},
        ],
    }


def _mapper(kind, config):
    return {
        "name": kind,
        "protocol": "openid-connect",
        "protocolMapper": kind,
        "config": {"access.token.claim": "true", "full.path": "true"} | config,
    }


def _person(name, groups):
    return {
        "username": name,
        "enabled": True,
        "email": f"{name}@example.com",
        "firstName": name,
        "lastName": "Test",
        "groups": groups,
        "credentials": [{"type": "password", "value": SECRET}],
    }
