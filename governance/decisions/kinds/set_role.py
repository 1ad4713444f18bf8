"""The decision that changes a person's role."""

from typing import Any, Literal

from django.db.models import QuerySet
from django.utils import timezone

from governance.access import audit
from governance.access.principals import active_owners
from governance.access.tokens import revoke_token
from governance.decisions.kind import Choices, Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.undo import require_unchanged
from governance.models import ApiToken, Decision, Principal
from governance.refusals import Invalid
from storage.messages import _


class SetRole(Kind, frozen=True):
    __doc__ = _("Appoints or removes an owner.")
    kind = "set-role"
    label = _("Change a person's role")
    touches_estate = False

    person: Text
    role: Literal["owner", "operator", "viewer", "none"]

    @classmethod
    def choices(cls) -> Choices:
        people = Principal.objects.filter(kind=Principal.Kind.PERSON)
        return {"person": people.order_by("name").values_list("name", flat=True)}

    def title(self) -> str:
        return _("Give {person} the role {role}").format(person=self.person, role=_(self.role))

    def plan(self) -> Plan:
        person = self._person()
        was = person.role or "none"
        others = active_owners().exclude(id=person.id)
        guard = Guard.that(
            _("An owner remains"),
            others.exists() or (self.role == "owner" and person.is_active),
            yes=_("There will still be an active owner."),
            no=_("Nobody would be left to approve anything. Appoint another owner first."),
        )
        if self.role == "owner":
            summary = _("Afterwards {person} can approve decisions.")
        else:
            summary = _("Afterwards {person} cannot approve decisions.")
        subject = _("role of {person}").format(person=person)
        harm = _(
            "Every API token of {person} is revoked, since another owner may have issued it. "
            "They can issue new ones in the console."
        )
        change = Change(action="set", subject=subject, before=_(was), after=_(self.role))
        changes = [change] if was != self.role else []
        if self._appoints(person) and _live_tokens(person).exists():
            tokens = _("API tokens of {person}").format(person=person)
            changes.append(Change(action="revoke", subject=tokens))
        preview = Preview(
            summary=summary.format(person=person),
            changes=changes,
            harms=[harm.format(person=person)] if self._appoints(person) else [],
            recommendation="review",
            evidence={_("The role of {person}").format(person=person): _(was)},
        )
        return Plan(guards=[guard], preview=preview.unless_idle())

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        person = self._person()
        appoints = self._appoints(person)
        was, person.role = person.role or "none", "" if self.role == "none" else self.role
        person.save(update_fields=["role"])  # First: it waits for a token that is being issued.
        if appoints:
            for token in _live_tokens(person):
                revoke_token(token, actor=actor)
        audit.record("changed", person, actor=actor, role=person.role, decision=decision.id)
        return {"was": was}

    def inverse(self, decision: Decision) -> Kind | None:
        name, was = _("The role of {person}").format(person=self.person), decision.outcome["was"]
        require_unchanged(name, left=_(self.role), now=_(self._person().role or "none"))
        return SetRole(person=self.person, role=was) if was != self.role else None

    def _appoints(self, person: Principal) -> bool:
        return self.role == "owner" and not person.is_owner

    def _person(self) -> Principal:
        if person := Principal.objects.filter(kind=Principal.Kind.PERSON, name=self.person).first():
            return person
        why = _("There is no person named {person}.")
        raise Invalid(why.format(person=self.person), field="params.person")


def _live_tokens(person: Principal) -> QuerySet[ApiToken]:
    return ApiToken.objects.filter(principal=person, revoked_at=None, expires_at__gt=timezone.now())
