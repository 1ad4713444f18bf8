"""Makes the embedded MinIO's users, with policies that close its published bypasses.

This MinIO does not check the signature of an upload with an unsigned trailer, so a key's name is
enough to write as that key (CVE-2025-31489, CVE-2026-40344, CVE-2026-41145). PyArrow sends such
uploads, so they cannot be denied to all. The names of root and of Carbon's own user are therefore
secrets. Every vended credential names its parent, so that is a user who is denied them.
"""

import io
import json
from contextlib import closing
from http.client import HTTPConnection
from typing import Any
from zipfile import ZipFile

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from carbon.local.errors import StackError
from carbon.local.ports import LOOPBACK

IMPORT = "/minio/admin/v3/import-iam"
OBJECTS = {"Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}
UNSIGNED_TRAILER = {"s3:x-amz-content-sha256": "STREAMING-UNSIGNED-PAYLOAD-TRAILER"}

OWN_POLICY = [
    {"Effect": "Allow", **OBJECTS},
    # CVE-2025-62506: a vended credential could make itself a key with no session policy.
    {"Effect": "Deny", "Action": ["admin:*"]},
]
VENDING_POLICY = OWN_POLICY + [
    {"Effect": "Deny", **OBJECTS, "Condition": {"StringEquals": UNSIGNED_TRAILER, **caller}}
    for caller in (
        # Only a vended credential may send one: its session token is checked.
        {"StringNotEquals": {"aws:principaltype": "AssumedRole"}},
        # A header or a parameter can add to a condition's key, but cannot change a variable.
        {"ForAllValues:StringNotEquals": {"aws:principaltype": "${aws:principaltype}"}},
    )
]


def make_users(
    port: int, region: str, *, root: Credentials, own: Credentials, vending: Credentials
) -> None:
    """Creates both users, or resets their secrets and policies."""
    users = {"own": own, "vending": vending}
    files: dict[str, Any] = {
        "policies": {
            "own": {"Version": "2012-10-17", "Statement": OWN_POLICY},
            "vending": {"Version": "2012-10-17", "Statement": VENDING_POLICY},
        },
        "users": {
            key.access_key: {"secretKey": key.secret_key, "status": "enabled"}
            for key in users.values()
        },
        "user_mappings": {key.access_key: {"policy": policy} for policy, key in users.items()},
    }
    body = io.BytesIO()
    with ZipFile(body, "w") as archive:
        for file, content in files.items():
            archive.writestr(f"iam-assets/{file}.json", json.dumps(content))
    request = AWSRequest("PUT", f"http://{LOOPBACK}:{port}{IMPORT}", data=body.getvalue())
    S3SigV4Auth(root, "s3", region).add_auth(request)
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=60)) as connection:
            connection.request("PUT", IMPORT, body.getvalue(), dict(request.headers))
            status = connection.getresponse().status
    except OSError as error:
        raise StackError(f"MinIO did not answer when asked to make its users: {error}") from None
    if status != 200:
        raise StackError(f"MinIO answered {status} when asked to make its users.")
