"""Access to one prefix of the bucket, for someone who must not hold the bucket's key."""

import os
from functools import lru_cache

from django.conf import settings

from storage.credentials.issuer import Issuer
from storage.credentials.r2 import R2Issuer
from storage.credentials.sts import StsIssuer
from storage.credentials.values import Bucket, Credential, Key, Scope, SignedRequest, SignRequest
from storage.errors import StoreUnavailable
from storage.objects.store import is_configured

__all__ = ["Credential", "Issuer", "Scope", "SignRequest", "SignedRequest", "open_issuer"]

WAYS: dict[str, type[Issuer]] = {"sts": StsIssuer, "r2": R2Issuer, "signing": Issuer}


def open_issuer() -> Issuer:
    """The way that the settings choose, with one issuer for each process."""
    if not is_configured():
        raise StoreUnavailable("Nothing can be vended until the object store is configured")
    if settings.VENDING not in WAYS:
        raise StoreUnavailable(
            f"CARBON_VENDING is {settings.VENDING!r}; set it to one of {', '.join(WAYS)}"
        )
    key = Key(settings.VENDING_ACCESS_KEY_ID, settings.VENDING_SECRET_ACCESS_KEY)
    return _shared_issuer(
        settings.VENDING,
        Bucket(settings.S3_BUCKET, settings.S3_ENDPOINT, settings.S3_REGION),
        key if key.access_key_id else None,
        settings.CREDENTIAL_SECONDS,
    )


@lru_cache(maxsize=4)
def _shared_issuer(way: str, bucket: Bucket, parent: Key | None, seconds: int) -> Issuer:
    return WAYS[way](bucket, parent, seconds)


os.register_at_fork(after_in_child=_shared_issuer.cache_clear)
