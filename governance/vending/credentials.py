"""Handing out a temporary credential."""

from governance.models import Principal, Privilege
from governance.refusals import SigningOnly
from governance.vending import belt, events
from governance.vending.targets import Target
from storage.credentials import Credential, open_issuer


def vend(
    target: Target, privilege: Privilege, *, actor: Principal, action: str = "vend"
) -> Credential:
    """The caller has authorized the actor. If the event cannot be written, nothing leaves here."""
    with events.refusals_recorded(target, privilege, actor=actor, action=action):
        scope = belt.scope_within_bounds(target, privilege)
        require_minting()
        credential = open_issuer().credential(scope, actor.id)
    record_hand_out(target, privilege, credential, actor=actor, action=action)
    return credential


def require_minting() -> None:
    if not open_issuer().mints:
        raise SigningOnly(
            "This installation hands out no credentials. Use remote signing, under /iceberg."
        )


def record_hand_out(
    target: Target, privilege: Privilege, credential: Credential, *, actor: Principal, action: str
) -> None:
    events.record(
        target,
        privilege,
        actor=actor,
        action=action,
        expires_at=credential.expires_at,
        access_key_id=credential.access_key_id,  # what the store's own log calls it
    )
