import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from tests.support.servers import minio

DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied.</Message></Error>"


class Tap(ThreadingHTTPServer):
    """Stands before the real store, to count its requests and to act between them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.denied = None  # Reads of paths that hold this text.
        self.before_listing = None  # Called once, at the next listing of the bucket.

    def handle_error(self, request, client_address):
        """Its client was killed."""


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        tap, path = self.server, unquote(self.path)
        tap.requests.append(path)
        if "start-after" in path and (act := tap.before_listing):
            tap.before_listing = None
            act()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if tap.denied and tap.denied in (path if "?" in tap.denied else path.partition("?")[0]):
            status, headers, answer = 403, [("Content-Length", len(DENIED))], DENIED
        else:
            store = http.client.HTTPConnection("127.0.0.1", minio.port)
            store.request(self.command, self.path, body, dict(self.headers))
            with store.getresponse() as response:
                status, headers, answer = response.status, response.getheaders(), response.read()
            store.close()
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@pytest.fixture
def tap(planes):
    with Tap() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
