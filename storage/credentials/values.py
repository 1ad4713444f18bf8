"""The values of vending: scopes, credentials and requests to sign. No repr shows a secret."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from storage import interlock
from storage.errors import BadRequest
from storage.objects.locations import parse


@dataclass(frozen=True, slots=True)
class Bucket:
    name: str
    endpoint: str  # Empty for Amazon S3.
    region: str

    @property
    def url(self) -> str:
        return self.endpoint.rstrip("/") or f"https://s3.{self.region}.amazonaws.com"

    @property
    def is_amazon(self) -> bool:
        return self.url.endswith((".amazonaws.com", ".amazonaws.com.cn"))

    def iceberg_properties(self) -> dict[str, str]:
        """How an engine finds the bucket. PyIceberg reads the first region, Java the second."""
        properties = {"s3.region": self.region, "client.region": self.region}
        if self.endpoint:
            properties |= {"s3.endpoint": self.endpoint, "s3.path-style-access": "true"}
        return properties


@dataclass(frozen=True, slots=True)
class Key:
    access_key_id: str
    secret_access_key: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Scope:
    """One folder of a bucket. Its prefix ends with `/`, so `a/b` never opens `a/bc`."""

    bucket: str
    prefix: str
    writable: bool

    @classmethod
    def of(cls, location: str, *, writable: bool) -> "Scope":
        folder = parse(location)
        if not folder.segments:
            raise BadRequest(f"{location} is a whole bucket, which is never handed out")
        if "*" in location or "$" in location:
            raise BadRequest(f"A policy would read the * or $ in {location!r} as a pattern")
        if writable:
            interlock.before_write()
        return cls(folder.bucket, folder.prefix, writable)

    @property
    def location(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"


@dataclass(frozen=True, slots=True)
class Credential:
    access_key_id: str
    secret_access_key: str = field(repr=False)
    session_token: str = field(repr=False)
    expires_at: datetime
    prefix: str
    endpoint: str
    region: str

    def iceberg_properties(self) -> dict[str, str]:
        return Bucket("", self.endpoint, self.region).iceberg_properties() | {
            "s3.access-key-id": self.access_key_id,
            "s3.secret-access-key": self.secret_access_key,
            "s3.session-token": self.session_token,
            "s3.session-token-expires-at-ms": str(int(self.expires_at.timestamp() * 1000)),
        }


@dataclass(frozen=True, slots=True)
class SignRequest:
    """An S3 request that an engine wants to send. Only a bulk delete needs its body."""

    method: str
    uri: str
    region: str
    headers: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    body: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class SignedRequest:
    """Where to send it, and the headers to set beside its own."""

    uri: str
    headers: dict[str, list[str]] = field(repr=False)
