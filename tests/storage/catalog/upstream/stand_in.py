"""A stand-in for Lakekeeper, which CI cannot build: its HTTP side, tokens and faults.

Every request, and every answer of the management API, is held against the published specs.
"""

import secrets
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import uuid4

import orjson

from storage import errors
from storage.catalog.config import Login, Upstream
from tests.storage.catalog.upstream.client import ADMIN, SERVER, Client
from tests.storage.catalog.upstream.fake_lakekeeper_management import PROJECT, Keeper
from tests.storage.catalog.upstream.fake_lakekeeper_schemas import Refused
from tests.storage.catalog.upstream.spec import published

SECRETS = {ADMIN: "admin-secret", SERVER: "server-secret"}
STATUSES = {errors.BadRequest: 400, errors.CommitConflict: 409, errors.StorageError: 503}
HANG_UP = 0
# Of these it gives only the fields that Carbon reads.
ABRIDGED = ("/info", "/whoami")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Fault:
    """What a proxy or a failing server might do to the requests whose line holds `matching`."""

    matching: str
    status: int | None
    times: int = 1
    served: int = 0  # How often the request is acted on first.
    headers: dict | None = None
    body: object = None
    before: object = None


class StandIn(ThreadingHTTPServer, Client):
    request_queue_size = 64
    project, scope = PROJECT, "catalog"

    def __init__(self):
        self.management = published("lakekeeper-management-0.13.3.yaml")
        self.iceberg = published("iceberg-rest-1.11.0.yaml")
        super().__init__(("127.0.0.1", 0), _Handler)
        self.keeper, self.lock = Keeper(), threading.Lock()
        self.tokens, self.token_seconds = {}, 3600
        self.requests, self.faults, self.breaches = [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token_url = f"{self.url}/catalog/v1/oauth/tokens"
        self.credentials = {user: f"{user}:{secret}" for user, secret in SECRETS.items()}
        self.users = {user: user for user in SECRETS}
        self._deadlocks = cycle([True, False, False, False, False])

    def config(self, **more):
        logins = {user: Login(credential=each) for user, each in self.credentials.items()}
        settings = {
            "url": f"{self.url}/catalog",
            "kind": "lakekeeper",
            "login": logins[SERVER],
            "admin_login": logins[ADMIN],
            "user": SERVER,
            "storage_key": "keeper:keeper-secret",
            "seconds": 120,
        }
        return Upstream(**settings | more)

    def new_project(self):
        self.keeper.projects[project := str(uuid4())] = list(self.keeper.projects[PROJECT])
        return project

    def fail(self, matching, status, **how):
        self.faults.append(Fault(matching, status, **how))

    def sent(self, matching):
        return [each for each in self.requests if matching in f"{each.method} {each.path}"]

    def serve(self, request, token):
        if request.path.endswith("/oauth/tokens"):
            return self._grant(request.body)
        method, path, query, body, headers = vars(request).values()
        manages = path.startswith("/management/")
        if manages:
            self.breaches += self.management.request_faults(method, path, query, body)
        elif path.startswith("/catalog/"):
            inner = path.removeprefix("/catalog")
            self.breaches += self.iceberg.request_faults(
                method, inner, query, body, beyond=["force", "purgeRequested"]
            )
        if path == "/management/v1/warehouse" and (project := headers.get("x-project-id")):
            query, body = {"projectId": [project]} | query, body and {"project-id": project} | body
        segments = [unquote(each) for each in path.split("/")[3:]]
        try:
            if token not in self.tokens:
                raise Refused(401, "AuthenticationFailed", "The token has expired")
            self._before_the_lock(method, path, body)
            with self.lock:
                act = self.keeper.manage if manages else self.keeper.serve
                status, answer = act(self.tokens[token], method, segments, query, body)
        except Refused as error:
            status = error.status
            answer = (
                error_model(status, str(error), error.kind) if error.kind else str(error).encode()
            )
        except errors.StorageError as error:
            status = next(code for kind, code in STATUSES.items() if isinstance(error, kind))
            answer = error_model(status, str(error))
        # The spec has no plain text, no error for assignments, and none of those under allow-all.
        is_described = status < 400 or (isinstance(answer, dict) and "/permissions/" not in path)
        if manages and is_described and not path.endswith(ABRIDGED):
            self.breaches += self.management.answer_faults(method, path, status, answer)
        return status, answer

    def _before_the_lock(self, method, path, body):
        """What goes wrong in the real one when requests race."""
        if (method, path) == ("POST", "/management/v1/warehouse"):
            self.keeper.check_overlap(body)
            time.sleep(0.02)
        if path.endswith("/transactions/commit") and self.lock.locked() and next(self._deadlocks):
            raise Refused(503, "CatalogBackendError", "deadlock detected")

    def _grant(self, form):
        if form["grant_type"] != ["client_credentials"] or form["client_secret"] != [
            SECRETS.get(form["client_id"][0])
        ]:
            return 401, {"error": "invalid_client", "error_description": str(form)}
        token = secrets.token_hex(8)
        self.tokens[token] = form["client_id"][0]
        return 200, {
            "access_token": token,
            "token_type": "bearer",
            "expires_in": self.token_seconds,
        }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url, data = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        is_form = "form" in (self.headers["Content-Type"] or "")
        body = parse_qs(data.decode()) if is_form else orjson.loads(data) if data else None
        query = parse_qs(url.query, keep_blank_values=True)
        request = Request(self.command, url.path, query, body, dict(self.headers))
        token = (self.headers["Authorization"] or "").removeprefix("Bearer ")
        self.server.requests.append(request)
        line, headers = f"{self.command} {url.path}", {}
        if fault := next((f for f in self.server.faults if f.times and f.matching in line), None):
            fault.times -= 1
            if fault.before:
                fault.before()
            for _ in range(fault.served):
                status, document = self.server.serve(request, token)
            if fault.status is not None:
                status, headers = fault.status, fault.headers or {}
                document = error_model(status, "Injected") if fault.body is None else fault.body
        else:
            status, document = self.server.serve(request, token)
        self.close_connection = status == HANG_UP
        if status != HANG_UP:
            if isinstance(document, bytes):
                data, headers = document, {"Content-Type": "text/plain; charset=utf-8"} | headers
            else:
                data = b"" if document is None else orjson.dumps(document)
            with suppress(OSError):
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(data)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *details):
        pass


def error_model(status, message, kind="Error"):
    return {"error": {"message": message, "type": kind, "code": status}}


@contextmanager
def standing_in():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
    assert not server.breaches, server.breaches[:5]
