"""The guards and the preview of a decision: what it would do if it were applied now."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.db.models import QuerySet
from pydantic import BaseModel, Field

from governance.census.check import CheckReport
from governance.models import Dataset

MAX_NAMED = 200
FEW = 5


class Guard(BaseModel, frozen=True):
    name: str
    passed: bool
    detail: str
    # What stands in the way, by name.
    obstacles: list[str] = []
    as_of: datetime | None = Field(
        default=None,
        description="Only if it was not run just now: the start of the census that it is from.",
        exclude_if=lambda moment: moment is None,
    )

    @classmethod
    def that(cls, name: str, passed: bool, *, yes: str, no: str) -> "Guard":
        return cls(name=name, passed=passed, detail=yes if passed else no)

    @classmethod
    def clear_of(cls, name: str, obstacles: list[str], *, yes: str, no: str) -> "Guard":
        """`no` is followed by the first few obstacles."""
        if not obstacles:
            return cls(name=name, passed=True, detail=yes)
        detail = f"{no}: {some_of(obstacles)}."
        return cls(name=name, passed=False, detail=detail, obstacles=obstacles[:MAX_NAMED])

    @classmethod
    def clear_of_rows(cls, name: str, rows: QuerySet[Any, Any], *, yes: str, no: str) -> "Guard":
        """For obstacles that may be very many: it reads no more of their names than it keeps."""
        obstacles = list(rows[: MAX_NAMED + 1])
        if len(obstacles) <= MAX_NAMED:
            return cls.clear_of(name, obstacles, yes=yes, no=no)
        some = f"{'; '.join(obstacles[:FEW])}; and over {MAX_NAMED - FEW} more"
        return cls(name=name, passed=False, detail=f"{no}: {some}.", obstacles=obstacles[:-1])

    @classmethod
    def none_found(cls, kind: str, report: CheckReport) -> "Guard":
        """From a check run just now. What could not be read does not pass."""
        name = f"No {kind}"
        if report.unknowns and not report.results:
            return cls(name=name, passed=False, detail=report.unknowns[0].summary)
        found = [result.subject.name for result in report.results]
        return cls.clear_of(
            name, found, yes="None was found just now.", no=f"{len(found)} {kind} still open"
        )


class Change(BaseModel, frozen=True):
    """One line of a preview. `hold` and `keep` say what is left alone on purpose."""

    action: str
    subject: str
    object: UUID | None = None
    before: str = ""
    after: str = ""
    note: str = ""

    @classmethod
    def to(cls, dataset: Dataset, action: str, **how: str) -> "Change":
        return cls(action=action, subject=dataset.name, object=dataset.id, **how)


class Preview(BaseModel, frozen=True):
    summary: str
    changes: list[Change] = []
    # Who would be worse off, and how.
    harms: list[str] = []
    figures: dict[str, int] = {}
    recommendation: Literal["approve", "review", "reject"] = "approve"
    advice: str = ""
    # The state of the target, by name. If any of it has changed by approval, the decision is stale.
    evidence: dict[str, str] = {}
    # A stop or a rollback that exposes nothing, and so needs no second owner.
    harmless: bool = False


class Plan(BaseModel, frozen=True):
    guards: list[Guard]
    preview: Preview

    @property
    def failed(self) -> list[Guard]:
        return [guard for guard in self.guards if not guard.passed]


def differences(then: dict[str, str], now: dict[str, str]) -> list[str]:
    return [
        f"{name} was {then.get(name, 'not involved')}, and is now {now.get(name, 'not involved')}"
        for name in sorted(then.keys() | now.keys())
        if then.get(name) != now.get(name)
    ]


def some_of(names: list[str], most: int = FEW) -> str:
    rest = len(names) - most
    return "; ".join(names[:most]) + (f"; and {rest} more" if rest > 0 else "")
