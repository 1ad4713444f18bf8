"""Reads who a provider's token stands for. Keycloak and Entra ID each say it in their own way."""

from django.conf import settings

from governance.access.provider import Claims


def subject_of(claims: Claims) -> str:
    """Entra ID gives a person another `sub` in each application, and the same `oid` in all."""
    return str(claims["oid" if _is_entra(claims) else "sub"])


def client_of(claims: Claims) -> str | None:
    """The id of a client that asked for itself. None if the token is a person's."""
    if _is_entra(claims):
        is_application = claims.get("idtyp") == "app" or claims["oid"] == claims["sub"]
        client = claims.get("azp") or claims.get("appid") or claims["oid"]
        return str(client) if is_application else None
    if not isinstance(client := claims.get("client_id"), str):
        return None
    # Keycloak gives each client a user of its own, and notes where that client called from.
    is_service_account = (
        claims.get("preferred_username") == f"service-account-{client.lower()}"
        or "clientAddress" in claims
    )
    return client if is_service_account or claims["sub"] == client else None  # As in RFC 9068.


def groups_of(claims: Claims) -> set[str]:
    """Some providers leave an empty claim out, so no claim means no groups."""
    named = claims.get(settings.OIDC_GROUPS_CLAIM)
    named = named if isinstance(named, list) else [named]
    return {each for each in named if isinstance(each, str)}


def omits_groups(claims: Claims) -> bool:
    """Whether the token says that it has left the groups out, as Entra ID's do past 200."""
    claim, elsewhere = settings.OIDC_GROUPS_CLAIM, claims.get("_claim_names")
    if claim in claims:
        return False
    is_referred = isinstance(elsewhere, dict) and claim in elsewhere
    return is_referred or (claim == "groups" and bool(claims.get("hasgroups")))


def _is_entra(claims: Claims) -> bool:
    """Each of its issuers, in whatever cloud, has the tenant's id in its path."""
    tenant = claims.get("tid")
    return bool(claims.get("oid") and tenant and f"/{tenant}/" in claims["iss"])
