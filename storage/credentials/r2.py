"""Cloudflare R2's temporary credentials, signed here with no call to Cloudflare.

An R2 session token gives its secret away, so requests are never signed with one.
"""

import hashlib
import time
from base64 import b64encode
from datetime import UTC, datetime
from urllib.parse import urlsplit
from uuid import UUID

import jwt

from storage.credentials.issuer import Issuer
from storage.credentials.values import Bucket, Credential, Key, Scope
from storage.errors import StoreRefused


class R2Issuer(Issuer):
    mints = True

    def __init__(self, bucket: Bucket, parent: Key | None, seconds: int) -> None:
        super().__init__(bucket, parent, seconds)
        self._host = urlsplit(bucket.endpoint).netloc
        if not self._host.endswith(".r2.cloudflarestorage.com"):
            raise StoreRefused(
                "R2 credentials need CARBON_S3_ENDPOINT to be of the form "
                "https://ACCOUNT[.JURISDICTION].r2.cloudflarestorage.com"
            )

    def mint(self, scope: Scope, holder: UUID) -> Credential:
        now, parent = int(time.time()), self._parent
        claims = {
            "bucket": scope.bucket,
            "scope": "object-read-write" if scope.writable else "object-read-only",
            "paths": {"prefixPaths": [scope.prefix], "objectPaths": []},
            "sub": self._host.partition(".")[0],
            "iss": parent.access_key_id,
            "aud": self._host,
            "iat": now,
            "exp": now + self.seconds,
        }
        token = jwt.encode(claims, parent.secret_access_key, "HS256").encode()
        secret, session = hashlib.sha256(token).hexdigest(), b64encode(b"jwt/" + token).decode()
        key = Key(parent.access_key_id, secret, session)
        return self._as_credential(key, scope, datetime.fromtimestamp(now + self.seconds, UTC))
