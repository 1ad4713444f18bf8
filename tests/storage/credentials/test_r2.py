"""Against Cloudflare's published recipe, read with a JWT library. No test reaches R2 itself."""

import base64
import hashlib
from uuid import uuid4

import jwt
import pytest

from storage.credentials import Scope, SignRequest, open_issuer
from storage.credentials.operations import check
from storage.errors import StoreUnavailable

ACCOUNT = "0123456789abcdef0123456789abcdef"
HOST = f"{ACCOUNT}.eu.r2.cloudflarestorage.com"
SECRET = "5ec2e7" * 10 + "abcd"  # Hexadecimal, as R2's are, and still used as text.


@pytest.fixture(autouse=True)
def r2(settings):
    settings.VENDING, settings.S3_ENDPOINT, settings.S3_REGION = "r2", f"https://{HOST}", "auto"
    settings.VENDING_ACCESS_KEY_ID, settings.VENDING_SECRET_ACCESS_KEY = "parent", SECRET


@pytest.mark.parametrize(
    ("writable", "scope"), [(False, "object-read-only"), (True, "object-read-write")]
)
def test_a_credential_is_a_jwt_for_one_prefix_keyed_with_the_parent_secret(writable, scope):
    asked = Scope.of("s3://lakehouse/prod/größe", writable=writable)
    credential = open_issuer().credential(asked, uuid4())

    kind, token = base64.b64decode(credential.session_token, validate=True).decode().split("/")
    expiry = int(credential.expires_at.timestamp())
    assert kind == "jwt"
    assert jwt.get_unverified_header(token) == {"alg": "HS256", "typ": "JWT"}
    assert jwt.decode(token, SECRET, ["HS256"], audience=HOST) == {
        "bucket": "lakehouse",
        "scope": scope,
        "paths": {"prefixPaths": ["prod/größe/"], "objectPaths": []},
        "sub": ACCOUNT,
        "iss": "parent",
        "aud": HOST,
        "iat": expiry - 3600,
        "exp": expiry,
    }
    assert credential.iceberg_properties() == {
        "s3.access-key-id": "parent",
        "s3.secret-access-key": hashlib.sha256(token.encode()).hexdigest(),
        "s3.session-token": credential.session_token,
        "s3.session-token-expires-at-ms": f"{expiry}000",
        "s3.endpoint": f"https://{HOST}",
        "s3.path-style-access": "true",
        "s3.region": "auto",
        "client.region": "auto",
    }


def test_a_signed_request_carries_no_token_from_which_a_secret_follows():
    issuer, scope = open_issuer(), Scope.of("s3://lakehouse/t", writable=True)
    request = SignRequest("GET", f"https://lakehouse.{HOST}/t/a", "auto")
    signed = issuer.sign(check(request, scope, issuer.bucket), uuid4())

    assert signed.uri == f"https://{HOST}/lakehouse/t/a"
    assert signed.headers.keys() == {"Authorization", "X-Amz-Date", "X-Amz-Content-SHA256"}


@pytest.mark.parametrize(
    ("name", "value"),
    [("VENDING", "static"), ("CREDENTIAL_SECONDS", 60), ("S3_ENDPOINT", "http://127.0.0.1")],
)
def test_a_setting_that_cannot_work_is_named(settings, name, value):
    setattr(settings, name, value)
    with pytest.raises(StoreUnavailable, match=f"CARBON_{name}"):
        open_issuer()


def test_the_signature_of_a_bulk_delete_covers_its_body():
    issuer, scope = open_issuer(), Scope.of("s3://lakehouse/t", writable=True)
    body = "<Delete><Object><Key>t/a</Key></Object></Delete>"
    claimed = {"x-amz-content-sha256": ["UNSIGNED-PAYLOAD"]}
    request = SignRequest("POST", f"https://{HOST}/lakehouse?delete", "auto", claimed, body)
    signed = issuer.sign(check(request, scope, issuer.bucket), uuid4())

    assert signed.headers["X-Amz-Content-SHA256"] == [hashlib.sha256(body.encode()).hexdigest()]
