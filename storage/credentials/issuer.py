"""The base of every way of vending: signs requests, and reuses credentials that are young."""

import time
from dataclasses import astuple
from datetime import datetime
from functools import lru_cache
from typing import ClassVar
from urllib.parse import quote, urlencode
from uuid import UUID

import boto3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError

from storage.credentials.operations import S3Operation
from storage.credentials.values import Bucket, Credential, Key, Scope, SignedRequest
from storage.errors import NotPermitted, StoreRefused, StoreUnavailable
from storage.messages import _
from storage.objects.store import NO_KEY

LIFETIMES = range(900, 12 * 3600 + 1)  # in seconds, as STS accepts them
MAX_REMEMBERED = 4096
# Stores that are trusted to compare a body with its signed hash. On a bulk delete MinIO does not.
CHECK_BODIES = (".amazonaws.com", ".r2.cloudflarestorage.com")


class _Signer(S3SigV4Auth):
    def payload(self, request: AWSRequest) -> str:
        """The body is with the engine, so its hash cannot be worked out here."""
        return str(request.context["payload"])


def sign(operation: S3Operation, bucket: Bucket, key: Key) -> SignedRequest:
    """Signs an operation that was checked. The URL is written afresh from it, so no difference
    between two parsers can send the request elsewhere."""
    # Always path-style: a store that knows no virtual hosts takes a key's start for the bucket.
    uri = f"{bucket.url}/{bucket.name}"
    if operation.key:
        uri += f"/{quote(operation.key)}"
    if operation.query:
        uri += f"?{urlencode(operation.query, quote_via=quote)}"
    request = AWSRequest(operation.method, uri, operation.headers)
    request.context["payload"] = operation.payload
    credentials = Credentials(key.access_key_id, key.secret_access_key, key.session_token)
    _Signer(credentials, "s3", bucket.region).add_auth(request)
    return SignedRequest(uri, {name: [value] for name, value in request.headers.items()})


class Issuer:
    """Remote signing, which any store allows. The ways that also mint credentials extend it."""

    mints: ClassVar[bool] = False

    def __init__(self, bucket: Bucket, parent: Key | None, seconds: int) -> None:
        """With no parent key, AWS's default chain gives one and renews it."""
        if seconds not in LIFETIMES:
            why = _("CARBON_CREDENTIAL_SECONDS is {seconds}; set it between {least} and {most}")
            raise StoreRefused(why.format(seconds=seconds, least=LIFETIMES[0], most=LIFETIMES[-1]))
        self.bucket, self.seconds = bucket, seconds
        self._session = boto3.Session(*astuple(parent) if parent else ())
        self._remembered = lru_cache(MAX_REMEMBERED)(
            lambda scope, holder, period: self.mint(scope, holder)
        )

    def credential(self, scope: Scope, holder: UUID) -> Credential:
        """Returns one with at least half of its life left. Only this process remembers it."""
        # Periods are staggered, so that not every table is minted for in the same instant.
        period = (int(time.time()) + hash(scope) % self.seconds) // (self.seconds // 2)
        return self._remembered(scope, holder, period)

    def mint(self, scope: Scope, holder: UUID) -> Credential:
        raise StoreRefused(_("This store mints no credentials; its requests are signed one by one"))

    def sign(self, operation: S3Operation, holder: UUID) -> SignedRequest:
        """Signs with the bucket's own key, so only the signature keeps it from other tables."""
        if operation.name == "DeleteObjects" and not self.bucket.url.endswith(CHECK_BODIES):
            raise NotPermitted(
                "A bulk delete is not signed with the bucket's key, as this store may not hold it "
                "to the keys that were checked. Delete one by one, or set CARBON_VENDING to sts"
            )
        return sign(operation, self.bucket, self._parent)

    @property
    def _parent(self) -> Key:
        try:
            found = self._session.get_credentials()
            current = found.get_frozen_credentials() if found else None
        except (BotoCoreError, ClientError) as error:
            why = _("AWS's default chain failed: {cause}")
            raise StoreUnavailable(why.format(cause=type(error).__name__)) from None
        if not (current and current.access_key and current.secret_key):
            raise StoreUnavailable(NO_KEY)
        return Key(current.access_key, current.secret_key, current.token)

    def _as_credential(self, key: Key, scope: Scope, expires_at: datetime) -> Credential:
        return Credential(
            access_key_id=key.access_key_id,
            secret_access_key=key.secret_access_key,
            session_token=key.session_token or "",
            expires_at=expires_at,
            prefix=scope.location,
            endpoint=self.bucket.endpoint,
            region=self.bucket.region,
        )
