"""Signs an operation that was checked. The URL is written afresh from what was checked, so no
difference between two parsers can send the request elsewhere."""

from urllib.parse import quote, urlencode

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from storage.credentials.operations import Operation
from storage.credentials.values import Bucket, Key, SignedRequest


class _Signer(S3SigV4Auth):
    def payload(self, request: AWSRequest) -> str:
        """The body is with the engine, so its hash cannot be worked out here."""
        return str(request.context["payload"])


def sign(operation: Operation, bucket: Bucket, key: Key) -> SignedRequest:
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
