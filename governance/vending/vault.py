"""Encrypts the credentials that wait in the database for their holder."""

from base64 import urlsafe_b64encode
from datetime import datetime

import orjson
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.utils.crypto import salted_hmac

from storage.credentials import Credential


def encrypt(credential: Credential) -> str:
    return _keys().encrypt(orjson.dumps(credential)).decode()


def decrypt(ciphertext: str) -> Credential | None:
    """None if it is empty, was altered, or was written under a key that is now retired."""
    try:
        fields = orjson.loads(_keys().decrypt(ciphertext.encode()))
    except InvalidToken:
        return None
    return Credential(**fields | {"expires_at": datetime.fromisoformat(fields["expires_at"])})


def _keys() -> MultiFernet:
    secrets = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    derived = (salted_hmac("carbon.leases", "", each, algorithm="sha256") for each in secrets)
    return MultiFernet([Fernet(urlsafe_b64encode(key.digest())) for key in derived])
