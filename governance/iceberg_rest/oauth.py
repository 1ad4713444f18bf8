"""OAuth client credentials: the client id is a principal's name, and the secret its API token."""

from base64 import b64decode
from urllib.parse import parse_qsl, unquote

from django.http import HttpResponse

from governance.access import tokens
from governance.iceberg_rest.request import CatalogRequest, answer
from governance.refusals import Unauthenticated

MAX_FORM_BYTES = 8192
# Java renews by an exchange. With the client's credentials beside it, that is the same request.
GRANTS = ("client_credentials", "urn:ietf:params:oauth:grant-type:token-exchange")


def issue_token(call: CatalogRequest) -> HttpResponse:
    form = dict(parse_qsl(call.raw_body[:MAX_FORM_BYTES].decode(errors="replace")))
    if "grant_type" not in form or len(call.raw_body) > MAX_FORM_BYTES:
        return _refuse(400, "invalid_request", "Send a short form with a grant_type.")
    if form["grant_type"] not in GRANTS:
        return _refuse(400, "unsupported_grant_type", "Use client_credentials.")
    name, secret = _basic(call) or (form.get("client_id", ""), form.get("client_secret", ""))
    try:
        token, lifetime = tokens.exchange(name, secret)
    except Unauthenticated as refusal:
        return _refuse(401, "invalid_client", refusal.detail)
    return answer(
        {
            "access_token": token,
            "token_type": "bearer",
            "expires_in": int(lifetime.total_seconds()),
            "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
        }
    )


def _basic(call: CatalogRequest) -> tuple[str, str] | None:
    scheme, _, encoded = call.header("AUTHORIZATION").partition(" ")
    try:
        name, _, secret = b64decode(encoded).decode().partition(":")
    except ValueError:
        return None
    return (unquote(name), unquote(secret)) if scheme.lower() == "basic" else None


def _refuse(status: int, error: str, description: str) -> HttpResponse:
    """Answers with an error in OAuth's form, which is not the catalog's."""
    return answer({"error": error, "error_description": description}, status)
