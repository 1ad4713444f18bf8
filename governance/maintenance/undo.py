"""An undo that names the decision it takes back, and so can restore only what that one changed."""

from abc import ABC
from typing import Annotated, ClassVar
from uuid import UUID

from pydantic import Field

from governance.decisions.kind import Kind
from governance.models import Decision
from governance.refusals import Invalid


class Undo(Kind, ABC, frozen=True):
    takes_back: ClassVar[str]

    decision: Annotated[UUID, Field(description="Start from that decision's Undo button.")]

    def original(self) -> Decision:
        """One that failed may have done a part of its work."""
        ended = (Decision.State.APPLIED, Decision.State.FAILED)
        decisions = Decision.objects.filter(kind=self.takes_back, state__in=ended)
        if found := decisions.filter(id=self.decision).first():
            return found
        raise Invalid(f"That is no {self.takes_back} that was applied.", field="params.decision")

    def title(self) -> str:
        return f"Undo: {self.original().title}"
