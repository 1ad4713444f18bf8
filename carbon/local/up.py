"""Run Carbon and its servers on this machine, until Ctrl-C."""

import argparse
import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from carbon.home import Home
from carbon.local.children import POLL_SECONDS, after_exit
from carbon.local.errors import StackError


class Interrupted(BaseException):
    """The user asked the stack to stop."""


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="carbon up", description=__doc__, epilog="State is kept in CARBON_HOME."
    )
    estate = parser.add_mutually_exclusive_group()
    estate.add_argument("--demo", action="store_true", help="build the demo estate on first start")
    estate.add_argument(
        "--observe", type=Path, metavar="MAPPING", help="observe the database in CARBON_ESTATE_URL"
    )
    estate.add_argument(
        "--govern", type=Path, metavar="MAPPING", help="govern the database in CARBON_DATABASE_URL"
    )
    parser.add_argument("--port", type=_port, default=8000, help="the console's port (8000)")
    options = parser.parse_args(arguments)
    if options.govern and not os.environ.get("CARBON_DATABASE_URL"):
        parser.error("--govern needs the estate's database in CARBON_DATABASE_URL")
    attach = {mode: file for mode in ("observe", "govern") if (file := getattr(options, mode))}
    try:
        _on_signal(_interrupt)
        _run(Home.current(), port=options.port, demo=options.demo, attach=attach)
    except Interrupted:
        _say("Carbon has stopped.")
        return 0
    except (StackError, OSError) as error:
        sys.stderr.write(f"{error}\n")
    return 1


def _run(home: Home, *, port: int, demo: bool, attach: dict[str, Path]) -> None:
    with _claim_home(home) as lease:
        # Imported late, so that a stale local.json is gone as early as it can be.
        from carbon.local.stack import Stack

        stack = Stack(home, port=port, lease=lease, say=_say)
        try:
            _say(_welcome(stack.start(demo=demo, attach=attach), home))
            stack.watch()
        finally:
            _on_signal(signal.SIG_IGN)
            stack.stop()


@contextmanager
def _claim_home(home: Home) -> Iterator[int]:
    """Locks the home, and yields the lease for children to hold.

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


def _welcome(local: dict[str, Any], home: Home) -> str:
    logins = local["logins"]
    people = {name: login["password"] for name, login in logins.items() if "password" in login}
    lines = ["", f"Carbon is ready at {local['url']}", ""]
    if people:
        width = max(map(len, ["Log in as", *people]))
        rows = {"Log in as": "Password", **people}
        lines += [*(f"  {name:{width}}  {password}" for name, password in rows.items()), ""]
    else:
        lines += ["A forgotten password is replaced by `carbon password NAME`."]
    lines += [f"API tokens are in {home.local}", f"Logs are in {home.path / 'logs'}"]
    return "\n".join([*lines, "Press Ctrl-C to stop."])


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port: give 1 to 65535")
    return int(text)


def _say(message: str) -> None:
    print(message, flush=True)  # noqa: T201


def _interrupt(*_: object) -> None:
    _on_signal(signal.SIG_IGN)
    raise Interrupted


def _on_signal(handler: Any) -> None:
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, handler)
