"""Signing one S3 request for an engine that holds no credential at all."""

from governance.models import Principal, Privilege
from governance.refusals import Forbidden
from governance.vending import belt, events
from governance.vending.targets import Target
from storage.credentials import SignedRequest, SignRequest, open_issuer
from storage.credentials.operations import check
from storage.errors import NotPermitted


def sign(
    target: Target, privilege: Privilege, request: SignRequest, *, actor: Principal
) -> SignedRequest:
    """`privilege` is the most that the actor holds. The event has the one that was needed."""
    with events.refusals_recorded(target, privilege, actor=actor, action="sign"):
        scope = belt.scope_within_bounds(target, privilege)
        issuer = open_issuer()
        try:
            operation = check(request, scope, issuer.bucket)
            signed = issuer.sign(operation, actor.id)
        except NotPermitted as error:
            raise Forbidden(f"{error}.") from None
    events.record(
        target,
        Privilege.TABLE_WRITE_DATA if operation.writes else Privilege.TABLE_READ_DATA,
        actor=actor,
        action="sign",
        operation=operation.name,
        keys=[key.removeprefix(scope.prefix) for key in operation.reaches],
    )
    return signed
