"""Stops anyone from becoming exempt from a policy, or acting as one who is, with no decision."""

from collections.abc import Iterable

from django.db.models import QuerySet
from django.utils import timezone

from governance.access.policies import exempts, the_policies
from governance.models import Policy, Principal, Role, SecretPermit
from governance.refusals import DecisionRequired
from storage.messages import _


def refuse_exempt_groups(principal: Principal, joined: Iterable[Principal]) -> None:
    for group in joined:
        if policies := sorted(each.name for each in Policy.objects.filter(exempt=group)):
            why = _(
                "The group {group} is exempt from {policies}, so adding {principal} to "
                "it is a decision. Propose `join-group`."
            )
            why = why.format(group=group, policies=the_policies(policies), principal=principal)
            raise DecisionRequired(why, field="groups")


def exemptions_beyond(principal: Principal, other: Principal) -> QuerySet[Policy]:
    """Lists the policies that bind the other and exempt the principal, or would on reactivation."""
    theirs = Policy.objects.filter(exempt__in=[principal, *principal.groups.all()])
    return theirs.filter(~exempts(other)).distinct().order_by("name")


def require_permit(principal: Principal, *, actor: Principal) -> None:
    """Stops an owner from taking the token or password of somebody who sees more than they do.

    It uses up the permit. An only owner needs none, having nobody to ask.
    """
    if principal == actor:
        return
    policies = [each.name for each in exemptions_beyond(principal, actor)]
    owners = Principal.objects.filter(role=Role.OWNER, is_active=True)
    if not (policies and owners.exclude(id=actor.id).exists()):
        return
    permits = SecretPermit.objects.filter(principal=principal, owner=actor)
    if not permits.filter(expires_at__gt=timezone.now()).delete()[0]:
        why = _(
            "{principal} is exempt from {policies}, and {actor} is not. Propose "
            "`permit-secret`, and try again once it is applied."
        )
        why = why.format(principal=principal, policies=the_policies(policies), actor=actor)
        raise DecisionRequired(why, field="principal")
