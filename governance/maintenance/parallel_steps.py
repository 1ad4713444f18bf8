"""Runs a long decision's work on many tables in a few threads, reporting progress and failures."""

from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

from django.conf import settings
from django.db import connections

from governance.decisions import progress
from governance.decisions.plan import some_of
from governance.models import Decision
from governance.refusals import Conflict, Refusal, is_outage
from storage.errors import StorageError, StoreRefused
from storage.messages import _, clause

THREADS = 4

Step = Callable[[], object]


def run_steps(decision: Decision, steps: Mapping[str, Step], *, done: int = 0) -> None:
    """Runs the steps, which are keyed by table. One that fails stops no other; an outage does."""
    total, failures = done + len(steps), []
    progress.report(decision, done, total)
    with closing(_started(steps)) as started:
        for name, finish in started:
            try:
                finish()
            except (Refusal, StorageError) as error:
                if is_outage(error) or isinstance(error, StoreRefused):
                    raise
                failures.append(name + ": " + clause(error))
            else:
                done += 1
                progress.report(decision, done, total)
    if failures:
        why = _("{done} of {total} are done. Fix the rest, and propose it again. {failures}.")
        raise Conflict(why.format(done=done, total=total, failures=some_of(sorted(failures))))


def _started(steps: Mapping[str, Step]) -> Generator[tuple[str, Step]]:
    """Each step's name, and a call that gives its outcome.

    A thread needs a database connection of its own. With none to spare, the caller runs the steps.
    """
    spare = min(THREADS, settings.DATABASE_POOLS.main - 1)
    if not spare:
        yield from steps.items()
        return
    threads = ThreadPoolExecutor(spare)
    try:
        names = {threads.submit(_run, step): name for name, step in steps.items()}
        for finished in as_completed(names):
            yield names[finished], finished.result
    finally:
        threads.shutdown(cancel_futures=True)


def _run(step: Step) -> None:
    try:
        step()
    finally:
        connections.close_all()  # This thread's, which go back to the pool.
