"""Turns the identity provider's claims into a principal, and keeps its role and groups in step.

The provider never makes or unmakes an owner. Otherwise whoever edits its groups could give
themselves both signatures on a decision.
"""

import hashlib
import re
from datetime import UTC, datetime

from django.conf import settings
from django.db import transaction

from governance import locks
from governance.access import audit
from governance.access.provider import Claims
from governance.models import Identity, Principal, Role
from governance.refusals import Unauthenticated
from storage.messages import _

PROVIDED_ROLES = (Role.OPERATOR, Role.VIEWER)  # The first that applies.
MAX_SUBJECT_LENGTH = 255
NO_ACCESS = _("None of your groups at the identity provider has access to Carbon. Ask an owner.")


@transaction.atomic
def admit(claims: Claims) -> Principal:
    """Returns the principal of verified claims, creating it if new. It is never found by name."""
    issuer, subject = claims["iss"], subject_of(claims)
    if not (0 < len(subject) <= MAX_SUBJECT_LENGTH and subject.isprintable()):
        why = _("A token's subject has 1 to {limit} printable characters.")
        raise Unauthenticated(why.format(limit=MAX_SUBJECT_LENGTH))
    theirs = groups_of(claims)
    roles = {settings.OIDC_ROLES.get(group) for group in theirs}
    role = next((role.value for role in PROVIDED_ROLES if role in roles), "")
    groups = sorted({settings.OIDC_GROUPS[group] for group in theirs & settings.OIDC_GROUPS.keys()})
    issued_at = datetime.fromtimestamp(max(int(claims["iat"]), 0), UTC)

    locks.transaction_lock(locks.Lock.IDENTITY, issuer, subject)
    identity = _find(issuer, subject, claims["sub"])
    if omits_groups(claims) and not (identity and identity.principal.role == Role.OWNER):
        why = _(
            "The identity provider left your groups out of the token, as it does when they are too "
            "many. Ask its administrator to send only the groups that are assigned to Carbon."
        )
        raise Unauthenticated(why)
    if identity is None:
        if not (role or groups or client_of(claims)):
            raise Unauthenticated(NO_ACCESS)
        identity = _enrol(claims, issued_at)
    if not identity.principal.is_active:
        why = _("{principal} is deactivated in Carbon. Ask an owner.")
        raise Unauthenticated(why.format(principal=identity.principal))
    # An older token must not bring back what a newer one took away.
    if issued_at >= identity.asserted_at:
        _update_membership(identity, role, groups)
        identity.groups, identity.asserted_at = groups, issued_at
        identity.save(update_fields=["groups", "asserted_at"])
    return identity.principal


def _find(issuer: str, subject: str, sub: str) -> Identity | None:
    """Locks an identity. One stored under `sub` moves to the subject, if that is free."""
    known = Identity.objects.select_related("principal").select_for_update(no_key=True)
    found = {each.subject: each for each in known.filter(issuer=issuer, subject__in={subject, sub})}
    if sub in found and subject not in found:
        found[sub].subject = subject
        found[sub].save(update_fields=["subject"])
    return found.get(sub) or found.get(subject)


def _enrol(claims: Claims, issued_at: datetime) -> Identity:
    carbon = Principal.system()  # First, so that nobody takes its name.
    kind = Principal.Kind.SERVICE if client_of(claims) else Principal.Kind.PERSON
    principal = Principal(name=_free_name(claims), kind=kind)
    principal.set_unusable_password()
    principal.save(force_insert=True)
    at_provider = {"issuer": claims["iss"], "subject": subject_of(claims)}
    audit.record("created", principal, actor=carbon, kind=kind, identity=at_provider)
    return Identity.objects.create(principal=principal, asserted_at=issued_at, **at_provider)


def _free_name(claims: Claims) -> str:
    names = (claims.get(name) for name in ("preferred_username", "email", "upn", "sub"))
    wanted = client_of(claims) or str(next(filter(None, names)))
    # ASCII only, so that no name merely looks like an owner's.
    name = re.sub(r"[^\w.@+-]+", "-", wanted, flags=re.ASCII).lstrip(".@+-")[:130] or "person"
    locks.transaction_lock(locks.Lock.PRINCIPAL_NAME, name.lower())
    if not Principal.objects.filter(name__iexact=name).exists():
        return name
    mark = hashlib.sha256(f"{claims['iss']} {subject_of(claims)}".encode()).hexdigest()[:10]
    return f"{name}-{mark}"


def _update_membership(identity: Identity, role: str, groups: list[str]) -> None:
    """Sets the role and groups. Those that the provider does not govern stay as they are."""
    principal = identity.principal
    role = principal.role if principal.role == Role.OWNER else role
    governed = {*settings.OIDC_GROUPS.values(), *identity.groups}
    before = set(principal.groups.all())
    after = {group for group in before if group.name not in governed}
    after |= set(Principal.objects.filter(kind=Principal.Kind.GROUP, name__in=groups))
    if (role, after) == (principal.role, before):
        return
    was, principal.role = principal.role, role
    principal.save(update_fields=["role"])
    principal.groups.set(after)
    names = sorted(group.name for group in after)
    detail = {"role": role, "was": was, "groups": names, "by": identity.issuer}
    audit.record("changed", principal, actor=Principal.system(), **detail)


def subject_of(claims: Claims) -> str:
    """Returns the stable subject. In Entra ID that is `oid`: `sub` differs by application."""
    return str(claims["oid" if _is_entra(claims) else "sub"])


def client_of(claims: Claims) -> str | None:
    """Returns the id of a client that asked for itself, or None if the token is a person's."""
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
    """Returns the token's groups. Some providers leave an empty claim out."""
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
    """Whether Entra ID issued it: in every cloud, its issuer has the tenant's id in its path."""
    tenant = claims.get("tid")
    return bool(claims.get("oid") and tenant and f"/{tenant}/" in claims["iss"])
