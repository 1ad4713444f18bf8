"""Records how far a long decision or a run of guards has got, and ends a long decision's turn."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from governance import jobs
from governance.models import Decision, GuardRun

T = TypeVar("T")

REPORT_EVERY_SECONDS = 0.5


class TurnOver(Exception):
    """The decision has had its turn in the worker, and goes on in a later task."""


@dataclass
class Turn:
    done_before: int
    clock: jobs.Turn | None = None

    def is_over(self, done: int) -> bool:
        """Going over what earlier turns did takes none of its time, so every turn gets further."""
        if done <= self.done_before:
            return False
        self.clock = self.clock or jobs.Turn()
        return self.clock.is_over


_turn: ContextVar[Turn | None] = ContextVar("turn", default=None)
_run: ContextVar[GuardRun | None] = ContextVar("run", default=None)


@contextmanager
def one_turn(decision: Decision) -> Iterator[None]:
    token = _turn.set(Turn(decision.outcome.get("done", 0)))
    try:
        yield
    finally:
        _turn.reset(token)


def report(decision: Decision, done: int, total: int, *, may_stop: bool = True) -> None:
    """Keeps it in the outcome until there is a real one. Call it between steps: it ends a turn."""
    applying = Decision.objects.filter(id=decision.id, state=Decision.State.APPLYING)
    applying.update(outcome={"done": done, "total": total})
    if may_stop and done < total and (turn := _turn.get()) and turn.is_over(done):
        raise TurnOver


@contextmanager
def reporting_to(run: GuardRun) -> Iterator[None]:
    token = _run.set(run)
    try:
        yield
    finally:
        _run.reset(token)


def counted(items: Sequence[T]) -> Iterator[T]:
    """Yields what a guard has to read. In the worker, whoever waits sees how far it has got."""
    run, reported_at = _run.get(), 0.0
    for done, item in enumerate(items):
        if run and time.monotonic() > reported_at + REPORT_EVERY_SECONDS:
            reported_at = time.monotonic()
            # An approval's guards run in its transaction, which nobody else can see into.
            GuardRun.objects.using("journal").filter(id=run.id).update(done=done, total=len(items))
        yield item
