"""Builds obstore's client of a bucket, which needs a fifth of boto3's CPU for a request.

It has limits that boto3 has not. It drops a key's last `/`. Its errors are only text. And its
threads do not survive a fork, so it would hang in the child of a process that has used it.
"""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import boto3
from obstore.auth.boto3 import Boto3CredentialProvider
from obstore.exceptions import BaseError
from obstore.store import S3Store

if TYPE_CHECKING:
    from obstore.store import ClientConfig

ERRORS = (BaseError, FileNotFoundError)

# boto3 renews a role's key while it has more than this left.
_KEY_LASTS = timedelta(minutes=10)

_users: set[int] = (
    set()
)  # The processes that have built a client, of which a child inherits a copy.


def connect(
    session: boto3.Session, bucket: str, endpoint: str, *, connect_seconds: int, read_seconds: int
) -> S3Store | None:
    """Uses the session's key and region. Returns None in a process where it would hang."""
    if _users - {os.getpid()}:
        return None
    _users.add(os.getpid())
    options: ClientConfig = {
        "allow_http": True,
        "connect_timeout": timedelta(seconds=connect_seconds),
        "read_timeout": timedelta(seconds=read_seconds),
    }
    if bundle := os.environ.get("AWS_CA_BUNDLE"):
        options["root_certificate"] = Path(bundle).read_bytes()
    # As boto3 does, it names the bucket in the host on Amazon, and elsewhere in the path.
    in_host = endpoint.endswith(".amazonaws.com") and "." not in bucket
    return S3Store(
        bucket,
        endpoint=endpoint.replace("://", f"://{bucket}.") if in_host else endpoint,
        virtual_hosted_style_request=in_host,
        credential_provider=Boto3CredentialProvider(session, ttl=_KEY_LASTS),
        client_options=options,
        retry_config={"max_retries": 1},
    )


def answer_in(error: Exception) -> tuple[int, str] | None:
    """The HTTP status and S3's error code, or None if the store did not answer."""
    status = re.search(r"status code: (\d{3})", str(error))
    code = re.search(r"<Code>([\w.]+)</Code>", str(error))
    return (int(status[1]), code[1] if code else status[1]) if status else None
