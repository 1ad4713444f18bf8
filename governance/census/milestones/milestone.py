"""What a milestone is: one function that gives a figure, or None where nothing was measured."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Figure(NamedTuple):
    """So many of a total, which aims at all of them; or with no total, a count that aims at 0."""

    value: int
    total: int | None = None

    @property
    def remaining(self) -> int:
        return self.value if self.total is None else self.total - self.value

    @property
    def level(self) -> float:
        """What a trend plots: the count, or the share in per cent."""
        return self.value if self.total is None else 100 * self.value / self.total


def share(value: int, total: int) -> Figure | None:
    """None of none is no achievement."""
    return Figure(value, total) if total else None


Measure = Callable[[], Figure | None]


@dataclass(frozen=True)
class Milestone:
    key: str
    title: str
    meaning: str
    unknown_because: str
    measure: Measure


@dataclass(frozen=True)
class Programme:
    key: str
    title: str
    aim: str
    milestones: tuple[Milestone, ...]


def milestone(
    key: str, title: str, *, meaning: str, unknown: str = ""
) -> Callable[[Measure], Milestone]:
    return lambda measure: Milestone(key, title, meaning, unknown, measure)
