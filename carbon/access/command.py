"""Exports tenants, principals, grants, tags and policies as one file; compares it; applies it."""

import argparse
import json
import os
import sys
from collections import Counter
from pathlib import Path

from carbon.access.changes import Change, Planner, State
from carbon.access.client import Client, Refused, read_live
from carbon.access.facts import Failure
from carbon.access.reading import MAX_BYTES, AccessFile, from_yaml
from carbon.access.writing import to_yaml
from carbon.addresses import web_address
from carbon.home import Home

DEFAULT_FILE = "access.yaml"
SAME, DIFFERENT, FAILED = 0, 1, 2
NO_DIFFERENCE = {State.ABSENT, State.UNMANAGED}


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    try:
        if options.action == "export":
            return _export(options.file, _connect(options))
        file, client = _read(options.file or DEFAULT_FILE), _connect(options)
        changes = Planner(file, read_live(client), client, options.prune).changes()
        states, policies = Counter[State](), dict[tuple[str, str], State]()
        # What is held back comes last, when it is known what became of its policy.
        for planned in sorted(changes, key=lambda each: each.state == State.HELD):
            is_due = options.action == "apply" and planned.state == State.TO_MAKE
            change = _make(planned, client, options.reason) if is_due else planned
            if change.state == State.HELD:
                change = change.as_(State.HELD, _why_held(change, policies))
            else:
                policies |= dict.fromkeys(change.policies, change.state)
            states[change.state] += 1
            _say(_line(change, file))
    except Failure as failure:
        sys.stderr.write(f"{failure}\n")
        return FAILED
    _say(_summary(states))
    faults = {State.REFUSED, State.BLOCKED}
    if options.action == "plan":
        faults = set(State) - NO_DIFFERENCE
    if options.strict:
        faults |= NO_DIFFERENCE
    return DIFFERENT if faults & states.keys() else SAME


def _export(name: str | None, client: Client) -> int:
    live = read_live(client)
    content = to_yaml(live).encode()
    for each in live.left_out:
        sys.stderr.write(f"Left out: {each}.\n")
    if name in (None, "-"):
        sys.stdout.buffer.write(content)
        return SAME
    try:
        Path(str(name)).write_bytes(content)
    except OSError as error:
        raise Failure(f"{name} cannot be written: {error.strerror}.") from None
    return SAME


def _read(name: str) -> AccessFile:
    if name == "-":
        return from_yaml(sys.stdin.buffer.read(MAX_BYTES + 1), "stdin")
    try:
        with Path(name).open("rb") as file:
            return from_yaml(file.read(MAX_BYTES + 1), name)
    except OSError as error:
        raise Failure(f"{name} cannot be read: {error.strerror}.") from None


def _connect(options: argparse.Namespace) -> Client:
    """The local stack's token is sent to the local stack alone."""
    url, token, home = options.url, (options.token or "").strip(), Home.current()
    if home.running_settings() and home.local.exists():
        local = json.loads(home.local.read_text())
        if (url := url or local["url"]).rstrip("/") == local["url"]:
            token = token or local["logins"].get("owner", {}).get("token", "")
    if not url:
        raise Failure(f"Carbon is not running on {home.path}. Give --url, or set CARBON_URL.")
    if not (token and token.isascii() and token.isprintable()):
        raise Failure("Set CARBON_TOKEN to an API token: an owner's to apply, any role's to read.")
    return Client(url, token)


def _make(change: Change, client: Client, reason: str) -> Change:
    """Makes it, or files its decision. A refusal does not stop the changes that follow."""
    try:
        if change.request:
            try:
                change.request()
                return change.as_(State.MADE)
            except Refused as refusal:
                if not (change.decision and refusal.code == "decision-required"):
                    raise
        assert change.decision
        kind, params = change.decision
        given = {name: value for name, value in params.items() if value is not None}
        filed = client.send("POST", "/decisions", {"kind": kind, "params": given, "reason": reason})
    except Refused as refusal:
        return change.as_(State.REFUSED, str(refusal))
    note = f"filed as {client.url}/decisions/{filed['id']}/"
    if failed := [guard["detail"] for guard in filed["guards"] if not guard["passed"]]:
        return change.as_(State.REFUSED, f"{note}, but it cannot be approved. {failed[0]}")
    return change.as_(State.WAITING, note)


def _why_held(change: Change, states: dict[tuple[str, str], State]) -> str:
    for slug, name in change.policies:
        if states[slug, name] not in (State.TO_MAKE, State.WAITING):
            return f"held back, since the policy {name} cannot be set; see its line above"
    return f"apply again once the policy {change.policies[0][1]} is approved"


def _line(change: Change, file: AccessFile) -> str:
    note = change.note
    if change.state == State.TO_MAKE and not change.request:
        note = "by a decision"
    elif change.state == State.TO_MAKE and change.decision:
        note = "by a decision, if a policy requires one"
    elif change.state == State.KEPT:
        note = "only with --prune"
    elif change.state == State.REFUSED:
        note = f"refused: {note}"
    if change.line and change.state in (State.REFUSED, State.BLOCKED, State.ABSENT):
        note = f"{file.name}:{change.line}: {note}"
    sign = "?" if change.state in NO_DIFFERENCE else change.sign
    return f"{sign} {change.what}" + (f"  [{note}]" if note else "")


def _summary(states: Counter[State]) -> str:
    counted = "; ".join(f"{states[each]} {each.value}" for each in State if states[each])
    if states.keys() <= NO_DIFFERENCE:
        return f"No difference. Apart from that: {counted}." if counted else "No difference."
    return f"Changes: {counted}."


def _say(line: str) -> None:
    """Escapes what a terminal would act on, and what it cannot show."""
    text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    sys.stdout.flush()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "carbon access",
        description=__doc__,
        epilog="It exits with 2 if it cannot run. Otherwise plan exits with 1 if there is a "
        "difference, and apply if it could neither make nor file some change.",
    )
    add, variable = parser.add_argument, os.environ.get
    add("action", choices=["export", "plan", "apply"])
    add("file", nargs="?", help=f"default: standard output to export, and else {DEFAULT_FILE}")
    local = "or else the local stack's"
    add(
        "--url",
        type=web_address,
        default=variable("CARBON_URL") or None,
        help=f"default: CARBON_URL, {local}",
    )
    add("--token", default=variable("CARBON_TOKEN"), help=f"default: CARBON_TOKEN, {local}")
    add("--prune", action="store_true", help="also remove what the file does not have")
    add(
        "--strict",
        action="store_true",
        help="also fail on absent datasets, and on tenants and owners that the file lacks",
    )
    add("--reason", default="From `carbon access apply`.", help="for the decisions that it files")
    return parser
