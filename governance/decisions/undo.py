"""What the kinds of decision share for taking one another back."""

from abc import ABC
from typing import Annotated, ClassVar, Self
from uuid import UUID

from django.db.models import QuerySet
from pydantic import Field

from governance.decisions.kind import Choices, Kind
from governance.models import Decision
from governance.refusals import Conflict, Invalid
from storage.messages import _


class Undo(Kind, ABC, frozen=True):
    """Names the decision that it takes back, and so can restore only what that one changed."""

    takes_back: ClassVar[str]

    decision: Annotated[UUID, Field(description=_("Start from that decision's Undo button."))]

    @classmethod
    def choices(cls) -> Choices:
        return {"decision": cls.not_undone()}

    @classmethod
    def not_undone(cls) -> QuerySet[Decision]:
        return cls._originals().exclude(undone_by__state=Decision.State.APPLIED)

    @classmethod
    def _originals(cls) -> QuerySet[Decision]:
        """One that failed counts: it may have done some of its work."""
        ended = (Decision.State.APPLIED, Decision.State.FAILED)
        return Decision.objects.filter(kind=cls.takes_back, state__in=ended)

    @classmethod
    def unless_done(cls, original: Decision) -> Self | None:
        """For an undo that finds out in its own plan how much of the original still stands."""
        is_left = cls.not_undone().filter(id=original.id).exists()
        return cls(decision=original.id) if is_left else None

    def original(self) -> Decision:
        if found := self._originals().filter(id=self.decision).first():
            return found
        why = _("That is no {kind} that was applied.")
        raise Invalid(why.format(kind=self.takes_back), field="params.decision")

    def title(self) -> str:
        return _("Undo: {title}").format(title=self.original().title)


def require_unchanged(name: str, *, left: object, now: object) -> None:
    """Refuses an undo that would take back a later change, and not this decision's own."""
    if left != now:
        why = _("It can no longer be undone. {name} was {left} after it, and is now {now}.")
        raise Conflict(why.format(name=name, left=left, now=now))
