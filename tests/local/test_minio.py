"""The embedded MinIO refuses the requests that its advisories describe."""

import io
import tarfile
from uuid import uuid4

import jwt
import pytest
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from minio import MinioAdmin
from minio.credentials import StaticProvider
from minio.error import MinioAdminException
from pyarrow.fs import S3FileSystem

from storage.credentials import Scope, open_issuer
from storage.objects import open_store
from tests.support.servers import minio

UNSIGNED_TRAILER = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"


@pytest.fixture
def vended(planes):
    scope = Scope.of(open_store().location("mine/"), writable=True)
    return open_issuer().mint(scope, uuid4())


def upload(name, *, archive=False, query="", **more):
    """With a key's name and the wrong secret."""
    headers = {"X-Amz-Content-SHA256": UNSIGNED_TRAILER, "Content-Encoding": "aws-chunked"} | more
    body = io.BytesIO()
    if archive:
        headers["X-Amz-Meta-Snowball-Auto-Extract"] = "true"
        with tarfile.open(fileobj=body, mode="w") as files:
            files.addfile(tarfile.TarInfo("mine/f"))
    else:
        headers["X-Amz-Trailer"] = "x-amz-checksum-crc32"
        headers["X-Amz-Decoded-Content-Length"] = "1"
        body.write(b"1\r\na\r\n0\r\nx-amz-checksum-crc32:6Le+Qw==\r\n\r\n")
    url = f"http://127.0.0.1:{minio.port}/{minio.bucket}/mine/f{query}"
    request = AWSRequest("PUT", url, headers)
    SigV4Auth(Credentials(name, "wrong"), "s3", minio.region).add_auth(request)
    answer = requests.put(url, headers=dict(request.headers), data=body.getvalue())
    return answer.status_code


@pytest.mark.parametrize(
    "way",
    [
        {},
        {"archive": True},
        {"Principaltype": "AssumedRole"},
        {"query": "?principaltype=AssumedRole"},
        {"query": "?Principaltype=AssumedRole&Principaltype=User"},
    ],
    ids=str,
)
def test_the_name_that_a_credential_gives_away_opens_no_upload(vended, way):
    store = open_store()
    parent = jwt.decode(vended.session_token, options={"verify_signature": False})["parent"]

    for known in (parent, "carbon", vended.access_key_id):
        assert upload(known, **way) == 403
    assert not store.exists(store.location("mine/f"))
    # The request is a sound one: under a name that is kept secret, it lands.
    assert upload(minio.own.access_key, **way) == 200
    assert store.exists(store.location("mine/f"))


def test_pyarrow_still_writes_with_a_vended_credential(vended):
    files = S3FileSystem(
        endpoint_override=vended.endpoint,
        region=vended.region,
        access_key=vended.access_key_id,
        secret_key=vended.secret_access_key,
        session_token=vended.session_token,
    )
    with files.open_output_stream(f"{minio.bucket}/mine/f") as file:
        file.write(b"abc")

    assert open_store().get(open_store().location("mine/f")) == b"abc"


def test_a_vended_credential_cannot_make_itself_a_wider_key(vended):
    def admin(*key):
        endpoint = f"127.0.0.1:{minio.port}"
        return MinioAdmin(endpoint=endpoint, credentials=StaticProvider(*key), secure=False)

    with pytest.raises(MinioAdminException, match="AccessDenied"):
        admin(
            vended.access_key_id, vended.secret_access_key, vended.session_token
        ).add_service_account()
    assert admin(minio.root.access_key, minio.root.secret_key).add_service_account()
