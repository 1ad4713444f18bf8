"""Runs provider.js, and gets tokens from it as clients do."""

import json
import os
import secrets
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

import requests
from mozilla_django_oidc.utils import generate_code_challenge

from carbon.local.ports import free_ports
from tests.support.node import installed

AUDIENCE = "urn:carbon:api"
SECRET = f"{secrets.token_hex(16)}+/%:="  # Each of the last needs escaping.


class Provider:
    def __init__(self, folder):
        self.port, self.carbon_port = free_ports(2)
        self.url = f"http://127.0.0.1:{self.port}"
        self._people = folder / "people.json"
        self._people.write_text("{}")

    def start(self):
        carbon = f"http://127.0.0.1:{self.carbon_port}"
        self._process = subprocess.Popen(
            ["node", "provider.js", str(self.port), carbon, self._people],
            cwd=installed(Path(__file__).parent),
            env=os.environ | {"CLIENT_SECRET": SECRET},
            stdout=subprocess.PIPE,
            text=True,
        )
        assert "listening\n" in iter(self._process.stdout.readline, "")

    def stop(self):
        self._process.terminate()
        self._process.communicate()

    def knows(self, subject, name, *groups):
        person = {subject: {"preferred_username": name, "groups": groups}}
        self._people.write_text(json.dumps(json.loads(self._people.read_text()) | person))

    def service_token(self, audience=AUDIENCE):
        form = {"grant_type": "client_credentials", "scope": "api", "resource": audience}
        return self._tokens(form, auth=("etl", quote(SECRET, safe="")))["access_token"]

    def tokens_of(self, subject):
        verifier, browser = secrets.token_hex(32), requests.Session()
        client = {"client_id": "laptop", "redirect_uri": f"{self.url}/done", "resource": AUDIENCE}
        asked = client | {
            "response_type": "code",
            "scope": "openid api",
            "code_challenge": generate_code_challenge(verifier, "S256"),
            "code_challenge_method": "S256",
        }
        form = browser.get(f"{self.url}/auth", params=asked).url
        done = browser.get(form, params={"subject": subject}).url
        code = dict(parse_qsl(urlsplit(done).query))["code"]
        grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        return self._tokens(client | grant)

    def _tokens(self, form, **options):
        response = requests.post(f"{self.url}/token", form, **options)
        assert response.ok, response.text
        return response.json()
