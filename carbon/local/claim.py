"""One stack at a time on a home."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from carbon.home import Home
from carbon.local.children import POLL_SECONDS, after_exit
from carbon.local.errors import StackError


@contextmanager
def claim(home: Home) -> Iterator[int]:
    """Take the home, and yield the lease for children to hold.

    The home's lock ends with this process. The lease ends with the last child, so that a start
    after a SIGKILL waits until the old servers have left their data.
    """
    with ExitStack() as held:
        try:
            home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (home.path / "logs").mkdir(mode=0o700, exist_ok=True)
            lock = held.enter_context(home.lock.open("a+"))
            lease = held.enter_context((home.path / "children.lock").open("a"))
        except OSError as error:
            raise StackError(
                f"Cannot use {home.path} as Carbon's home: {error.strerror}. "
                "Set CARBON_HOME to a folder that you may write."
            ) from None

        # Other commands take the lock for an instant, to see whether a stack is running.
        if not _acquire(lock, seconds=0.5):
            lock.seek(0)
            raise StackError(
                f"Carbon is already running on {home.path} (process {lock.read()}). "
                "Stop that one, or set CARBON_HOME to another folder."
            )
        lock.truncate(0)
        lock.write(str(os.getpid()))
        lock.flush()

        announcements = home.local, home.settings
        for path in announcements:
            path.unlink(missing_ok=True)
        if not _acquire(lease, seconds=30):
            raise StackError(f"Servers of an earlier start on {home.path} have not stopped yet.")
        sweeper = after_exit('read _; rm -f "$@"', *announcements, leases=[lease.fileno()])
        held.callback(sweeper.communicate)
        yield lease.fileno()


def _acquire(file: IO[str], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(POLL_SECONDS)
        else:
            return True
    return False
