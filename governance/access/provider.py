"""Discovers the OpenID provider's endpoints and keys, and verifies its tokens."""

import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import jwt
import requests
from django.conf import settings

from governance.refusals import ProviderUnavailable, Unauthenticated
from storage.messages import _

logger = logging.getLogger(__name__)

Claims = Mapping[str, Any]

# None with a shared secret: whoever could check such a token could also make one.
ALGORITHMS = [
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "ES512", "EdDSA"),
]
CLOCK_SKEW_SECONDS = 30
TIMEOUT_SECONDS = 5
# The keys are read again when they are this old, or when a token names an unknown one...
FRESH_SECONDS = 300
# ...but no more often than this, so that made-up tokens cannot flood the provider.
PAUSE_SECONDS = 10
# Through an outage, the last keys that were read serve for this long.
USABLE_SECONDS = 3600


@dataclass(frozen=True)
class ProviderMetadata:
    authorization_endpoint: str
    token_endpoint: str
    userinfo_endpoint: str | None
    takes_basic_auth: bool
    keys: Mapping[str | None, jwt.PyJWK]
    read_at: float

    @property
    def age(self) -> float:
        return time.time() - self.read_at


class Provider:
    def __init__(self, issuer: str) -> None:
        self.issuer = issuer
        self._published: ProviderMetadata | None = None
        self._tried_at = 0.0
        self._reading = threading.Lock()

    def published(self, *, afresh: bool = False) -> ProviderMetadata:
        known = self._published
        if afresh or known is None or known.age > FRESH_SECONDS:
            # One thread asks. The others wait for it only if they have nothing to go on with.
            self._refresh(wait=afresh or known is None or known.age > USABLE_SECONDS)
        if self._published is None or self._published.age > USABLE_SECONDS:
            why = _(
                "The identity provider's keys could not be read. Try again; Carbon's log says why."
            )
            raise ProviderUnavailable(why)
        return self._published

    def verify(self, token: str, *, audience: str) -> Claims:
        try:
            if jwt.decode(token, options={"verify_signature": False}).get("iss") != self.issuer:
                why = _("Its issuer is not {issuer}")
                raise jwt.InvalidIssuerError(why.format(issuer=self.issuer))
            return jwt.decode(
                token,
                self._key(jwt.get_unverified_header(token).get("kid")),
                algorithms=ALGORITHMS,
                audience=audience,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["sub", "exp", "iat"]},
            )
        except (jwt.PyJWTError, UnicodeError, RecursionError) as error:
            why = _("The token was refused: {error!s:.200}. Ask the identity provider for another.")
            raise Unauthenticated(why.format(error=error)) from None

    def _key(self, key_id: str | None) -> jwt.PyJWK:
        key = self.published().keys.get(key_id) or self.published(afresh=True).keys.get(key_id)
        if key is None:
            raise jwt.InvalidKeyError(_("The provider does not publish its key"))
        return key

    def _refresh(self, *, wait: bool) -> None:
        if not self._reading.acquire(blocking=wait):
            return
        try:
            if abs(time.time() - self._tried_at) >= PAUSE_SECONDS:
                try:
                    self._published = self._read()
                except (OSError, ValueError, KeyError, jwt.PyJWTError) as error:
                    logger.warning("The provider %s could not be read: %r", self.issuer, error)
                self._tried_at = time.time()
        finally:
            self._reading.release()

    def _read(self) -> ProviderMetadata:
        found = _get(f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
        if found["issuer"] != self.issuer:
            raise ValueError(f"It calls itself {found['issuer']}. Set CARBON_OIDC_ISSUER to that.")
        keys = jwt.PyJWKSet.from_dict(_get(found["jwks_uri"])).keys
        methods = found.get("token_endpoint_auth_methods_supported", ["client_secret_basic"])
        return ProviderMetadata(
            authorization_endpoint=found["authorization_endpoint"],
            token_endpoint=found["token_endpoint"],
            userinfo_endpoint=found.get("userinfo_endpoint"),
            takes_basic_auth="client_secret_basic" in methods,
            keys={key.key_id: key for key in keys if key.public_key_use in (None, "sig")},
            read_at=time.time(),
        )


def current_provider() -> Provider:
    return _provider(settings.OIDC_ISSUER)


_provider = cache(Provider)


def _get(url: str) -> dict[str, Any]:
    response = requests.get(url, timeout=TIMEOUT_SECONDS)
    response.raise_for_status()
    if not isinstance(document := response.json(), dict):
        raise ValueError(f"{url} is not a JSON object.")
    return document
