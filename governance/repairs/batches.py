"""A long decision's work on many tables: a few at a time, and one that fails stops no other."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed

from django.db import connections

from governance.decisions import progress
from governance.decisions.plan import some_of
from governance.models import Decision
from governance.refusals import Conflict, Refusal, is_outage
from storage.errors import StorageError, StoreRefused

THREADS = 4

Step = Callable[[], object]


def run_steps(decision: Decision, steps: Mapping[str, Step], *, done: int = 0) -> None:
    """Steps are by the name of their subject. What would stop them all ends the run at once."""
    total, failures = done + len(steps), []
    progress.report(decision, done, total)
    threads = ThreadPoolExecutor(THREADS)
    try:
        names = {threads.submit(_run, step): name for name, step in steps.items()}
        for finished in as_completed(names):
            try:
                finished.result()
            except (Refusal, StorageError) as error:
                if is_outage(error) or isinstance(error, StoreRefused):
                    raise
                failures.append(f"{names[finished]}: {str(error).rstrip('.')}")
            else:
                done += 1
                progress.report(decision, done, total)
    finally:
        threads.shutdown(cancel_futures=True)
    if failures:
        raise Conflict(
            f"{done} of {total} are done. Mend the rest, and propose it again. "
            f"{some_of(sorted(failures))}."
        )


def _run(step: Step) -> None:
    try:
        step()
    finally:
        connections.close_all()  # This thread's, which go back to the pool.
