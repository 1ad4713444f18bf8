"""What things are called, in the reader's language unless a person chose the words."""

from collections.abc import Iterable

from governance.language.prose import translated
from governance.models import AuditRecord, Decision

# Its title is the question, as somebody asked it.
QUESTION = "open-question"
# The kinds of audited subject that Carbon names with a phrase.
PHRASED = {"apitoken", "canary", "census", "decision", "grant", "replay"}


def title_of(decision: Decision) -> str:
    return decision.title if decision.kind == QUESTION else translated(decision.title)


def subjects_of(records: Iterable[AuditRecord]) -> list[str]:
    questions = set(Decision.objects.filter(kind=QUESTION).values_list("title", flat=True))
    return [
        translated(each.subject)
        if each.subject_type in PHRASED and each.subject not in questions
        else each.subject
        for each in records
    ]
