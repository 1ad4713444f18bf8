"""The guards and the preview of a decision: what it would do if it were applied now."""

from datetime import datetime
from typing import Any, Literal, Self
from uuid import UUID

from django.db.models import QuerySet
from pydantic import BaseModel, Field

from governance.census.check import CheckReport
from governance.i18n import Translatable
from governance.models import Dataset
from storage.messages import _, join

MAX_NAMED = 200
FEW = 5


class Guard(BaseModel, frozen=True):
    name: Translatable
    passed: bool
    detail: Translatable
    # What stands in the way, by name.
    obstacles: list[Translatable] = []
    as_of: datetime | None = Field(
        default=None,
        description="Only if it was not run just now: the start of the census that it is from.",
        exclude_if=lambda moment: moment is None,
    )

    @classmethod
    def that(cls, name: str, passed: bool, *, yes: str, no: str) -> Self:
        return cls(name=name, passed=passed, detail=yes if passed else no)

    @classmethod
    def failing(cls, name: str, detail: str) -> Self:
        return cls(name=name, passed=False, detail=detail)

    @classmethod
    def clear_of(cls, name: str, obstacles: list[str], *, yes: str, no: str) -> Self:
        """Passes if there is no obstacle. Otherwise `no` is followed by the first few."""
        detail = no + ": " + some_of(obstacles) + "." if obstacles else yes
        return cls(name=name, passed=not obstacles, detail=detail, obstacles=obstacles[:MAX_NAMED])

    @classmethod
    def clear_of_rows(cls, name: str, rows: QuerySet[Any, Any], *, yes: str, no: str) -> Self:
        """As `clear_of`, but reads no more names from the database than it keeps."""
        obstacles = list(rows[: MAX_NAMED + 1])
        if len(obstacles) <= MAX_NAMED:
            return cls.clear_of(name, obstacles, yes=yes, no=no)
        some = _("{names}; and over {n} more")
        some = some.format(names=join("; ", obstacles[:FEW]), n=MAX_NAMED - FEW)
        return cls(name=name, passed=False, detail=no + ": " + some + ".", obstacles=obstacles[:-1])

    @classmethod
    def none_found(cls, kind: str, report: CheckReport, *, name: str = "") -> Self:
        """Passes if a check that was run just now could read everything, and found nothing."""
        name = name or _("No {kind}").format(kind=_(kind))
        if report.unknowns and not report.results:
            return cls.failing(name, report.unknowns[0].summary)
        found = [result.subject.name for result in report.results]
        no = _("{n} {kind} still open").format(n=len(found), kind=_(kind))
        return cls.clear_of(name, found, yes=_("None was found just now."), no=no)


class Change(BaseModel, frozen=True):
    """One line of a preview. `hold` and `keep` say what is left alone on purpose."""

    action: str
    subject: Translatable
    object: UUID | None = None
    before: Translatable = ""
    after: Translatable = ""
    note: Translatable = ""

    @classmethod
    def to(cls, dataset: Dataset, action: str, **how: str) -> Self:
        return cls(action=action, subject=dataset.name, object=dataset.id, **how)


class ForecastStep(BaseModel, frozen=True):
    """One decision of a plan, as it is expected to be when its turn comes."""

    title: Translatable
    summary: Translatable
    changes: list[Change] = []
    harms: list[Translatable] = []
    recommendation: Literal["approve", "review", "reject"] = "approve"
    advice: Translatable = ""
    evidence: dict[Translatable, Translatable] = {}


class Preview(BaseModel, frozen=True):
    summary: Translatable
    changes: list[Change] = []
    # Who would be worse off, and how.
    harms: list[Translatable] = []
    figures: dict[str, int] = {}
    recommendation: Literal["approve", "review", "reject"] = "approve"
    advice: Translatable = ""
    # The state of the target, by name. If any of it has changed by approval, the decision is stale.
    evidence: dict[Translatable, Translatable] = {}
    # A stop or a rollback that exposes nothing, and so needs no second owner.
    harmless: bool = False
    steps: list[ForecastStep] = Field(default=[], exclude_if=lambda steps: not steps)

    def rejected(self, advice: str) -> Self:
        return self.model_copy(update={"recommendation": "reject", "advice": advice})

    def unless_idle(self) -> Self:
        """Advises against one that would change nothing."""
        is_idle = all(change.action in ("keep", "hold") for change in self.changes)
        return self.rejected(_("It would change nothing.")) if is_idle else self

    def warning_of(
        self, harms: list[str], *, figures: dict[str, int], evidence: dict[str, str], advice: str
    ) -> Self:
        """A copy with these added, which is no longer recommended."""
        update = {
            "harms": [*harms, *self.harms],
            "figures": self.figures | figures,
            "evidence": self.evidence | evidence,
            "recommendation": "reject" if self.recommendation == "reject" else "review",
            "advice": advice,
        }
        return self.model_copy(update=update)


class Plan(BaseModel, frozen=True):
    guards: list[Guard]
    preview: Preview

    @property
    def failed(self) -> list[Guard]:
        return [guard for guard in self.guards if not guard.passed]


def differences(then: dict[str, str], now: dict[str, str]) -> list[str]:
    changed, absent = _("{name} was {then}, and is now {now}"), _("not involved")
    return [
        changed.format(name=name, then=then.get(name, absent), now=now.get(name, absent))
        for name in sorted(now | then)
        if then.get(name) != now.get(name)
    ]


def some_of(names: list[str]) -> str:
    """Joins the first few, and counts the rest."""
    some, rest = join("; ", names[:FEW]), len(names) - FEW
    return _("{names}; and {n} more").format(names=some, n=rest) if rest > 0 else some
