"""Publishes keys and signs whatever it is asked to, which no real provider would. The real one
is in tests/conformance."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from uuid import uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

AUDIENCE, CLIENT = "https://carbon.test/api", "carbon"


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = self.calls_itself = f"http://127.0.0.1:{self.server_port}/{uuid4().hex}"
        self.keys = {"first": new_key()}
        self.asked, self.away, self.id_token, self.userinfo = [], False, None, {}
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def token(self, *, kid="first", key=None, algorithm="ES256", **changes):
        """A claim that is given as None is left out."""
        now = int(time.time())
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "1001", "iat": now, "exp": now + 600}
        claims |= {"jti": uuid4().hex, "preferred_username": "ana", "groups": ["staff"]} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        key = None if algorithm == "none" else key or self.keys[kid]
        return jwt.encode(claims, key, algorithm, {"kid": kid})

    def document(self, name):
        endpoints = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri")
        return {
            "openid-configuration": {"issuer": self.calls_itself}
            | {each: f"{self.url}/{each}" for each in endpoints},
            "jwks_uri": {
                "keys": [
                    ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": kid}
                    for kid, key in self.keys.items()
                ]
            },
            "token_endpoint": {"id_token": self.id_token, "access_token": "opaque"},
            "userinfo_endpoint": self.userinfo,
        }[name]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append(name := self.path.rpartition("/")[2])
        self.send_response(503 if self.server.away else 200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.document(name)).encode())

    do_POST = do_GET

    def log_message(self, *message):
        pass
