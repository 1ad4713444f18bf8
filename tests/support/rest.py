"""A client for the REST API of a running stack."""

import time

import requests


def eventually(look):
    """Waits until `look()` gives something, and returns that."""
    deadline = time.monotonic() + 300
    while not (seen := look()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.2)
    return seen


class RestClient:
    """Calling it sends a GET, or a POST if there is a body, and fails on any refusal."""

    def __init__(self, url, token):
        self.url, self.token = url, token

    @classmethod
    def of(cls, stack, login):
        return cls(stack.url, stack.local["logins"][login]["token"])

    def ask(self, path, body=None):
        method = "GET" if body is None else "POST"
        headers = {"Authorization": f"Bearer {self.token}"}
        url = f"{self.url}/api/v1{path}"
        return requests.request(method, url, json=body, headers=headers, timeout=300)

    def __call__(self, path, body=None):
        answer = self.ask(path, body)
        assert answer.ok, answer.text
        return answer.json()

    def finished(self, path):
        """Starts a census or a replay, and returns it once it has ended."""
        path = f"{path}/{self(path, {})['id']}"
        eventually(lambda: self(path)["state"] not in ("queued", "running"))
        return self(path)

    def findings(self):
        found = self("/findings?state=open&page_size=1000")["results"]
        return {(each["kind"], each["subject"]) for each in found}

    def service(self, name):
        """A new one with the operator role."""
        self("/principals", {"name": name, "kind": "service", "role": "operator"})
        return RestClient(self.url, self.new_token(name))

    def new_token(self, principal):
        return self("/tokens", {"principal": principal, "name": "first"})["token"]

    def propose(self, kind, **params):
        return self("/decisions", {"kind": kind, "params": params, "reason": "A test."})

    def decide(self, proposer, kind, **params):
        """Approves another's proposal, and returns it once it is applied."""
        path = f"/decisions/{proposer.propose(kind, **params)['id']}"
        self(f"{path}/approve", {})
        eventually(lambda: self(path)["state"] != "applying")
        decision = self(path)
        assert decision["state"] == "applied", decision
        return decision
