"""Credentials from the store's own STS, narrowed by a session policy."""

from typing import Any
from uuid import UUID

import boto3
import orjson
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.conf import settings

from storage.credentials import sigv4
from storage.credentials.issuer import Issuer
from storage.credentials.operations import Operation
from storage.credentials.values import Bucket, Credential, Key, Scope, SignedRequest
from storage.errors import StoreRefused, StoreUnavailable

READ = ["s3:GetObject"]
WRITE = [*READ, "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]


def session_policy(scope: Scope, partition: str = "aws") -> dict[str, Any]:
    bucket = f"arn:{partition}:s3:::{scope.bucket}"
    objects = {"Action": WRITE if scope.writable else READ, "Resource": f"{bucket}/{scope.prefix}*"}
    # A reader lists too: a volume has no manifest to name its files.
    listing = {
        "Action": ["s3:ListBucket"],
        "Resource": bucket,
        "Condition": {"StringLike": {"s3:prefix": f"{scope.prefix}*"}},
    }
    return {
        "Version": "2012-10-17",
        "Statement": [{"Effect": "Allow", **objects}, {"Effect": "Allow", **listing}],
    }


class StsIssuer(Issuer):
    mints = True

    def __init__(self, bucket: Bucket, parent: Key, seconds: int) -> None:
        super().__init__(bucket, parent, seconds)
        self._sts = boto3.Session().client(
            "sts",
            endpoint_url=settings.STS_ENDPOINT or bucket.endpoint or None,
            region_name=bucket.region,
            aws_access_key_id=parent.access_key_id,
            aws_secret_access_key=parent.secret_access_key,
            config=Config(
                connect_timeout=1,
                read_timeout=10,
                retries={"mode": "standard", "total_max_attempts": 2},
                max_pool_connections=settings.THREADS,
            ),
        )

    def mint(self, scope: Scope, holder: UUID) -> Credential:
        # Only the code is passed on: a store's own message may quote the key id or the signature.
        try:
            minted = self._sts.assume_role(
                RoleArn=settings.STS_ROLE_ARN,
                RoleSessionName=f"carbon-{holder}",
                Policy=orjson.dumps(session_policy(scope, self._sts.meta.partition)).decode(),
                DurationSeconds=self.seconds,
            )["Credentials"]
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise StoreUnavailable(f"The store's STS failed: {code}") from None
            raise StoreRefused(
                f"The store's STS refused to mint a credential: {code}. Check "
                "CARBON_STS_ROLE_ARN, or set CARBON_VENDING for a store that has no STS"
            ) from None
        except BotoCoreError as error:
            cause = type(error).__name__
            raise StoreUnavailable(f"The store's STS did not answer: {cause}") from None
        key = Key(minted["AccessKeyId"], minted["SecretAccessKey"], minted["SessionToken"])
        return self._as_credential(key, scope, minted["Expiration"])

    def sign(self, operation: Operation, holder: UUID) -> SignedRequest:
        """With a key for this scope alone, so that the store holds the line as well."""
        narrow = self.credential(operation.scope, holder)
        key = Key(narrow.access_key_id, narrow.secret_access_key, narrow.session_token)
        return sigv4.sign(operation, self.bucket, key)
