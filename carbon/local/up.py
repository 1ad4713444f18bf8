"""Run Carbon and its servers on this machine, until Ctrl-C."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import Any

from carbon.home import Home
from carbon.local.claim import claim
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
    with claim(home) as lease:
        # Imported late, so that a stale local.json is gone as early as it can be.
        from carbon.local.stack import Stack

        stack = Stack(home, port=port, lease=lease, say=_say)
        try:
            _say(_welcome(stack.start(demo=demo, attach=attach), home))
            stack.watch()
        finally:
            _on_signal(signal.SIG_IGN)
            stack.stop()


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
