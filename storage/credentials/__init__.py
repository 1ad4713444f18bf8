"""Access to one prefix of the bucket, for someone who must not hold the bucket's key."""

import os
from functools import lru_cache

from django.conf import settings

from storage.credentials.issuer import Issuer
from storage.credentials.r2 import R2Issuer
from storage.credentials.sts import StsIssuer
from storage.credentials.values import Bucket, Credential, Key, Scope, SignedRequest, SignRequest
from storage.errors import StoreUnavailable
from storage.messages import _
from storage.objects.store import is_configured

__all__ = ["Credential", "Issuer", "Scope", "SignRequest", "SignedRequest", "open_issuer"]

WAYS: dict[str, type[Issuer]] = {"sts": StsIssuer, "r2": R2Issuer, "signing": Issuer}


def open_issuer() -> Issuer:
    """Returns the issuer that the settings choose. Each process has one."""
    if not is_configured():
        raise StoreUnavailable(_("Nothing can be vended until the object store is configured"))
    if settings.VENDING not in WAYS:
        why = _("CARBON_VENDING is {way!r}; set it to one of {ways}")
        raise StoreUnavailable(why.format(way=settings.VENDING, ways=", ".join(WAYS)))
    key = Key(settings.VENDING_ACCESS_KEY_ID, settings.VENDING_SECRET_ACCESS_KEY)
    bucket = Bucket(settings.S3_BUCKET, settings.S3_ENDPOINT, settings.S3_REGION)
    parent = key if key.access_key_id else None
    return _shared_issuer(settings.VENDING, bucket, parent, settings.CREDENTIAL_SECONDS)


@lru_cache(maxsize=4)
def _shared_issuer(way: str, bucket: Bucket, parent: Key | None, seconds: int) -> Issuer:
    return WAYS[way](bucket, parent, seconds)


os.register_at_fork(after_in_child=_shared_issuer.cache_clear)
