"""Holds a step, when its turn comes, against what the owner reviewed."""

from collections.abc import Iterable
from typing import Literal

from governance.decisions.plan import Change, ForecastStep, Preview, differences
from storage.messages import _

Recommendation = Literal["approve", "review", "reject"]

BEST_FIRST: list[Recommendation] = ["approve", "review", "reject"]
# What is left alone, and reads that begin to work, as those of a native born since the review do.
WELCOME = {"keep", "mend"}


def worst(recommendations: Iterable[Recommendation]) -> Recommendation:
    return max(recommendations, key=BEST_FIRST.index)


def surprises(reviewed: ForecastStep, now: Preview) -> list[str]:
    """Says in what the step would differ. None, and it is what was approved."""
    if changed := differences(reviewed.evidence, now.evidence):
        return changed
    shown = set(map(_identity, reviewed.changes))
    unseen = [c for c in now.changes if c.action not in WELCOME and _identity(c) not in shown]
    if unseen:
        also = _("it would also change {subject} ({action})")
        return [also.format(subject=each.subject, action=_(each.action)) for each in unseen]
    if worst([reviewed.recommendation, now.recommendation]) != reviewed.recommendation:
        return [_("Carbon no longer recommends it")]
    return []


def _identity(change: Change) -> tuple[str, object]:
    return change.action, change.object or change.subject
