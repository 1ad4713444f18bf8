"""API tokens. Only a digest is stored; the secret is random enough to need no slow hash."""

import hashlib
import secrets
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from governance.access import audit
from governance.access.principals import require_steward
from governance.access.privileges import require_owner
from governance.models import ApiToken, Principal
from governance.refusals import Invalid, Unauthenticated

DEFAULT_LIFETIME = timedelta(days=90)
LONGEST_LIFETIME = timedelta(days=366)


@transaction.atomic
def issue_token(
    principal: Principal, name: str, *, lifetime: timedelta = DEFAULT_LIFETIME, actor: Principal
) -> str:
    """Returns the secret, which cannot be shown again."""
    require_steward(actor, principal, "issue a token")
    if principal.kind not in (Principal.Kind.PERSON, Principal.Kind.SERVICE):
        raise Invalid("Only a person or a service has tokens.", field="principal")
    if not timedelta(0) < lifetime <= LONGEST_LIFETIME:
        raise Invalid(f"A token lives for at most {LONGEST_LIFETIME.days} days.", field="lifetime")
    secret = f"carbon_{secrets.token_urlsafe(32)}"
    token = ApiToken.objects.create(
        principal=principal, name=name, digest=digest(secret), expires_at=timezone.now() + lifetime
    )
    audit.record("token-issued", principal, actor=actor, token=name, expires_at=token.expires_at)
    return secret


@transaction.atomic
def revoke_token(token: ApiToken, *, actor: Principal) -> None:
    if actor != token.principal:
        require_owner(actor, "revoke another principal's token")
    if ApiToken.objects.filter(id=token.id, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record("token-revoked", token.principal, actor=actor, token=token.name)


def authenticate(secret: str) -> Principal:
    token = ApiToken.objects.select_related("principal").filter(digest=digest(secret)).first()
    if token is None:
        raise Unauthenticated("Carbon does not know this token. Check it, or issue a new one.")
    if token.revoked_at or not token.principal.is_active:
        raise Unauthenticated("This token was revoked. Ask an owner for a new one.")
    if token.expires_at <= timezone.now():
        raise Unauthenticated(
            f"This token expired on {token.expires_at:%Y-%m-%d}. Issue a new one."
        )
    return token.principal


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
