"""The decision that only records a choice."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from governance.decisions.kind import Kind, Text
from governance.decisions.plan import Change, Plan, Preview
from governance.models import Decision, Principal
from storage.messages import _


class OpenQuestion(Kind, frozen=True):
    __doc__ = _(
        "A choice to put on record. Approving it adopts the recommended option, and does no more."
    )
    kind = "open-question"
    label = _("Put a choice on record")
    touches_estate = False

    question: Text
    options: Annotated[list[Text], Field(min_length=2, max_length=10)]
    recommendation: Text

    @model_validator(mode="after")
    def _recommends_an_option(self) -> Self:
        if self.recommendation not in self.options:
            raise ValueError(_("the recommendation must be one of the options"))
        return self

    def title(self) -> str:
        return self.question

    def plan(self) -> Plan:
        changes = [
            Change(action="adopt" if option == self.recommendation else "decline", subject=option)
            for option in self.options
        ]
        preview = Preview(
            summary=_("Approving records the recommended answer. Nothing else changes."),
            changes=changes,
            recommendation="review",
            advice=_("The proposer recommends: {option}").format(option=self.recommendation),
        )
        return Plan(guards=[], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        return {"answer": self.recommendation}
