"""The authentication backend for a login at the identity provider."""

import logging
from typing import Any
from urllib.parse import quote

import requests
from django.conf import settings
from django.contrib.auth.backends import ModelBackend
from django.http import HttpRequest
from django.utils.crypto import constant_time_compare
from mozilla_django_oidc.auth import OIDCAuthenticationBackend

from governance.access.identities import NO_ACCESS, admit
from governance.access.provider import Claims, current_provider
from governance.models import Principal
from governance.refusals import Forbidden, ProviderUnavailable, Unauthenticated
from storage.messages import _

logger = logging.getLogger(__name__)


class SignOnBackend(ModelBackend):
    """Logs a person in from the provider's code. By its signature, it is offered no password.

    Django makes one for every request of a session, so it asks the provider nothing until a login.
    """

    def authenticate(  # type: ignore[override]
        self, request: HttpRequest, *, nonce: str, code_verifier: str
    ) -> Principal | None:
        try:
            found = _CodeFlow().authenticate(request, nonce=nonce, code_verifier=code_verifier)
        except requests.RequestException as error:
            logger.warning("The identity provider did not complete a login: %.500s", error)
            why = _("The identity provider did not complete the login. Try again.")
            raise ProviderUnavailable(why) from None
        if not isinstance(found, Principal):
            return None
        if not (found.is_staff and (found.role or found.groups.exists() or found.grants.exists())):
            raise Forbidden(NO_ACCESS)
        return found


class _CodeFlow(OIDCAuthenticationBackend):
    def __init__(self) -> None:
        self.published = current_provider().published()
        super().__init__()

    def get_settings(self, name: str, *default: Any) -> Any:
        discovered = {
            "OIDC_OP_TOKEN_ENDPOINT": self.published.token_endpoint,
            "OIDC_OP_USER_ENDPOINT": self.published.userinfo_endpoint,
            "OIDC_TOKEN_USE_BASIC_AUTH": self.published.takes_basic_auth,
        }
        return discovered[name] if name in discovered else super().get_settings(name, *default)

    def get_token(self, payload: dict[str, str]) -> Any:
        if self.published.takes_basic_auth:  # RFC 6749 wants it escaped; the library does not.
            payload["client_secret"] = quote(payload["client_secret"], safe="")
        return super().get_token(payload)

    def verify_token(self, token: str | None, *, nonce: str | None = None) -> Claims:
        """Verifies the issuer and the audience too, which the library's own check does not."""
        claims = current_provider().verify(token or "", audience=settings.OIDC_RP_CLIENT_ID)
        if not (nonce and constant_time_compare(nonce, str(claims.get("nonce")))):
            raise Unauthenticated(_("The provider's answer belongs to another login. Try again."))
        return claims

    def get_or_create_user(self, access_token: str, id_token: str, claims: Claims) -> Principal:
        if settings.OIDC_GROUPS_CLAIM not in claims and self.published.userinfo_endpoint:
            more = self.get_userinfo(access_token, id_token, claims)
            if more.get("sub") != claims["sub"]:
                raise Unauthenticated(_("The provider described somebody else. Try again."))
            claims = {**more, **claims}
        return admit(claims)
