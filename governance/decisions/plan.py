"""The guards and the preview of a decision: what it would do if it were applied now."""

from datetime import datetime
from typing import Any, Literal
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
    def that(cls, name: str, passed: bool, *, yes: str, no: str) -> "Guard":
        return cls(name=name, passed=passed, detail=yes if passed else no)

    @classmethod
    def failing(cls, name: str, detail: str) -> "Guard":
        return cls(name=name, passed=False, detail=detail)

    @classmethod
    def clear_of(cls, name: str, obstacles: list[str], *, yes: str, no: str) -> "Guard":
        """`no` is followed by the first few obstacles."""
        if not obstacles:
            return cls(name=name, passed=True, detail=yes)
        detail = no + ": " + some_of(obstacles) + "."
        return cls(name=name, passed=False, detail=detail, obstacles=obstacles[:MAX_NAMED])

    @classmethod
    def clear_of_rows(cls, name: str, rows: QuerySet[Any, Any], *, yes: str, no: str) -> "Guard":
        """For obstacles that may be very many: it reads no more of their names than it keeps."""
        obstacles = list(rows[: MAX_NAMED + 1])
        if len(obstacles) <= MAX_NAMED:
            return cls.clear_of(name, obstacles, yes=yes, no=no)
        some = _("{names}; and over {most} more").format(
            names=join("; ", obstacles[:FEW]), most=MAX_NAMED - FEW
        )
        return cls(name=name, passed=False, detail=no + ": " + some + ".", obstacles=obstacles[:-1])

    @classmethod
    def none_found(cls, kind: str, report: CheckReport) -> "Guard":
        """From a check run just now. What could not be read does not pass."""
        name = _("No {kind}").format(kind=_(kind))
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
    def to(cls, dataset: Dataset, action: str, **how: str) -> "Change":
        return cls(action=action, subject=dataset.name, object=dataset.id, **how)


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


def some_of(names: list[str], most: int = FEW) -> str:
    some, rest = join("; ", names[:most]), len(names) - most
    return _("{names}; and {n} more").format(names=some, n=rest) if rest > 0 else some
