"""Clients that pause, stall or wait, against a real `carbon web` of two processes."""

import json
import os
import socket
import time
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection, HTTPResponse

from carbon.local.children import Child
from carbon.local.ports import LOOPBACK, free_ports
from carbon.local.servers import answers
from governance.access.tokens import issue_token
from tests.support.stack import CARBON

PATIENCE_SECONDS = 120


def eventually(result):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := result()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def answer(sock):
    """The status and headers, without the content."""
    response = HTTPResponse(sock)
    response.begin()
    return response


class Web:
    def __init__(self, estate, folder, held):
        self.estate, self.folder, self.held, self.tokens = estate, folder, held, {}
        [self.port] = free_ports(1)

    def bearer(self, principal):
        if principal not in self.tokens:
            self.tokens[principal] = issue_token(principal, "web", actor=self.estate.owner)
        return {"Authorization": f"Bearer {self.tokens[principal]}"}

    def begin(self, method, path, headers, body=b""):
        """Sends this much of a request, and reads nothing."""
        sock = self.held.enter_context(socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.settimeout(PATIENCE_SECONDS)
        sock.connect((LOOPBACK, self.port))
        fields = {"Host": LOOPBACK, "Content-Length": len(body)} | headers
        lines = [f"{name}: {value}" for name, value in fields.items() if value is not None]
        sock.sendall("\r\n".join([f"{method} {path} HTTP/1.1", *lines, "", ""]).encode() + body)
        return sock

    def query(self, principal, workspace, sql):
        headers = self.bearer(principal) | {"Content-Type": "application/json"}
        body = json.dumps({"workspace": workspace, "sql": sql}).encode()
        return self.begin("POST", "/api/v1/sql", headers, body)

    def call(self, principal, method, path, body=None):
        headers = self.bearer(principal) | {"Content-Type": "application/json"}
        client = HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE_SECONDS)
        try:
            client.request(method, path, body and json.dumps(body), headers)
            response = client.getresponse()
            return response.status, json.loads(response.read())
        finally:
            client.close()

    def places(self):
        """The process of each place that is held."""
        file = self.folder / "run" / f"web-{self.port}" / "places.json"
        listed = json.loads(file.read_text().partition("\n")[0] or "[]") if file.exists() else []
        return [pid for _, pid, _, _, waits in listed if not waits]


@contextmanager
def serving(estate, folder, **settings):
    with ExitStack() as held:
        web = Web(estate, folder, held)
        variables = {"HOME": folder, "WORKERS": 2} | settings
        env = os.environ | {f"CARBON_{name}": str(value) for name, value in variables.items()}
        command = [*CARBON, "web", f"--port={web.port}"]
        web.child = Child("web", command, log=folder / "web.log", env=env, grace=1)
        held.callback(web.child.kill)
        web.child.wait_until(lambda: answers(web.port, "/healthz"))
        yield web
