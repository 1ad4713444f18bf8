"""The steps of a plan that Carbon will not choose for the owner."""

from collections.abc import Mapping
from dataclasses import dataclass
from uuid import UUID

from governance.decisions.kind import Kind
from governance.models import Finding, Phase
from governance.refusals import Invalid
from governance.rollout.kinds.declare import DeclareSubstrate, Resolution
from governance.rollout.kinds.set_phase import SetPhase
from storage.messages import _, ngettext


@dataclass(frozen=True)
class Answer:
    key: str
    label: str
    effect: str
    step: Kind
    recommended: bool = False


@dataclass(frozen=True)
class Question:
    key: str
    asks: str
    facts: str
    answers: list[Answer]
    finding: Finding | None = None

    def answered(self, given: Mapping[str, str]) -> Kind:
        for answer in self.answers:
            if answer.key == given.get(self.key):
                return answer.step
        raise Invalid(_("Answer this first, or leave its goal out."), field=self.key)


def about_rows(finding: Finding) -> Question:
    """Asks what becomes of a native's stranded rows."""
    absent, different = (finding.evidence["index"][name] for name in ("absent", "different"))

    def answer(resolution: Resolution, label: str, effect: str) -> Answer:
        step = DeclareSubstrate(object=UUID(finding.key), resolution=resolution)
        return Answer(resolution, label, effect, step, resolution == Resolution.MERGE_ROWS)

    merge = answer(
        Resolution.MERGE_ROWS,
        ngettext("Add the missing row to Iceberg", "Add the {n:,} missing rows to Iceberg", absent),
        _("Readers will get them. Choose this unless they were deleted on purpose."),
    )
    keep = answer(
        Resolution.KEEP_CATALOG,
        _("Keep Iceberg as it is"),
        _("No reader will get the rows that only PostgreSQL has."),
    )
    facts = _(
        "Rows that only PostgreSQL has: {absent:,}. Rows that differ: {different:,}, and there "
        "Iceberg's values stand. Carbon sets all of these aside, so the choice can be undone."
    )
    return Question(
        f"rows-{finding.key}",
        _("What should become of the rows that {dataset} left behind?").format(
            dataset=finding.subject
        ),
        facts.format(absent=absent, different=different),
        [merge, keep] if absent else [keep],
        finding,
    )


def about_the_writer() -> Question:
    effect = _("The owner who approves the plan attests to this.")
    step = SetPhase(phase=Phase.P0, writer_copes=True)
    return Question(
        "writer",
        _("Does your application cope with a dataset that is declared iceberg?"),
        _("No query can tell. Try its writer on one."),
        [Answer("yes", _("Yes, we have tried it"), effect, step)],
    )
