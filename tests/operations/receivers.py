"""A real SMTP server and an HTTP receiver, on loopback."""

import hmac
import json
from base64 import b64decode, b64encode
from contextlib import contextmanager
from dataclasses import dataclass
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from aiosmtpd.controller import Controller

from carbon.local.ports import LOOPBACK, free_ports

SECRET = "whsec_" + b64encode(b"a secret of thirty-two bytes....").decode()
PATH_TOKEN = "t0kenInThePath"


@dataclass(frozen=True)
class Post:
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def is_signed_with(self, secret):
        signed = "{webhook-id}.{webhook-timestamp}.".format(**self.headers).encode() + self.body
        digest = hmac.digest(b64decode(secret.removeprefix("whsec_")), signed, "sha256")
        return f"v1,{b64encode(digest).decode()}" in self.headers["webhook-signature"].split()


class Receiver(ThreadingHTTPServer):
    """Answers with `status`, and only while `answering` is set."""

    def __init__(self):
        super().__init__((LOOPBACK, 0), _Handler)
        self.posts, self.status, self.answering = [], 200, Event()
        self.answering.set()
        address = f"{LOOPBACK}:{self.server_port}/{PATH_TOKEN}"
        self.webhook, self.mattermost = f"http://{address}#{SECRET}", f"mmost://{address}"

    def handle_error(self, request, client_address):
        """A sender that was killed has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append(Post({k.lower(): v for k, v in self.headers.items()}, body))
        self.server.answering.wait()
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        Thread(target=receiver.serve_forever, args=[0.01]).start()
        try:
            yield receiver
        finally:
            receiver.answering.set()
            receiver.shutdown()


class Mailbox:
    def __init__(self):
        self.port = free_ports(1)[0]
        self.url = f"smtp://{LOOPBACK}:{self.port}"
        self.messages, self.recipients, self.answer = [], [], "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.answer.startswith("2"):
            self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
            self.recipients += envelope.rcpt_tos
        return self.answer


@contextmanager
def mail_server():
    mailbox = Mailbox()
    server = Controller(mailbox, LOOPBACK, mailbox.port, ready_timeout=60, server_hostname="mail")
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()
