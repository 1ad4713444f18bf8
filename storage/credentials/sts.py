"""Credentials from the store's own STS, narrowed by a session policy."""

from typing import Any
from uuid import UUID

import orjson
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.conf import settings

from storage.credentials import issuer
from storage.credentials.issuer import Issuer
from storage.credentials.operations import S3Operation
from storage.credentials.values import Bucket, Credential, Key, Scope, SignedRequest
from storage.errors import StoreRefused, StoreUnavailable
from storage.messages import _

READ = ["s3:GetObject"]
WRITE = [*READ, "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]


def session_policy(scope: Scope, partition: str = "aws", *, kms: bool = False) -> dict[str, Any]:
    bucket = f"arn:{partition}:s3:::{scope.bucket}"
    objects = {"Action": WRITE if scope.writable else READ, "Resource": f"{bucket}/{scope.prefix}*"}
    # A reader lists too: a volume has no manifest to name its files.
    listing = {
        "Action": ["s3:ListBucket"],
        "Resource": bucket,
        "Condition": {"StringLike": {"s3:prefix": f"{scope.prefix}*"}},
    }
    # A bucket may encrypt with a key of its own. The role says which keys; this only lets S3 ask.
    keys = {
        "Action": ["kms:Decrypt", *(["kms:GenerateDataKey"] if scope.writable else [])],
        "Resource": "*",
        "Condition": {"StringLike": {"kms:ViaService": "s3.*"}},
    }
    allowed: list[Any] = [objects, listing, *([keys] if kms else [])]
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **one} for one in allowed]}


class StsIssuer(Issuer):
    mints = True

    def __init__(self, bucket: Bucket, parent: Key | None, seconds: int) -> None:
        super().__init__(bucket, parent, seconds)
        self._sts = self._session.client(
            "sts",
            endpoint_url=settings.STS_ENDPOINT or bucket.endpoint or None,
            region_name=bucket.region,
            config=Config(
                connect_timeout=1,
                read_timeout=10,
                retries={"mode": "standard", "total_max_attempts": 2},
                max_pool_connections=settings.THREADS,
            ),
        )

    def mint(self, scope: Scope, holder: UUID) -> Credential:
        policy = session_policy(scope, self._sts.meta.partition, kms=self.bucket.is_amazon)
        # Only the code is passed on: a store's own message may quote the key id or the signature.
        try:
            minted = self._sts.assume_role(
                RoleArn=settings.STS_ROLE_ARN,
                RoleSessionName=f"carbon-{holder}",
                Policy=orjson.dumps(policy).decode(),
                DurationSeconds=self.seconds,
            )["Credentials"]
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                why = _("The store's STS failed: {code}")
                raise StoreUnavailable(why.format(code=code)) from None
            why = _(
                "The store's STS refused to mint a credential: {code}. Check "
                "CARBON_STS_ROLE_ARN, or set CARBON_VENDING for a store that has no STS"
            )
            raise StoreRefused(why.format(code=code)) from None
        except BotoCoreError as error:
            why = _("The store's STS did not answer: {cause}")
            raise StoreUnavailable(why.format(cause=type(error).__name__)) from None
        key = Key(minted["AccessKeyId"], minted["SecretAccessKey"], minted["SessionToken"])
        return self._as_credential(key, scope, minted["Expiration"])

    def sign(self, operation: S3Operation, holder: UUID) -> SignedRequest:
        """Signs with a key for this scope alone, so that the store enforces the scope too."""
        narrow = self.credential(operation.scope, holder)
        key = Key(narrow.access_key_id, narrow.secret_access_key, narrow.session_token)
        return issuer.sign(operation, self.bucket, key)
