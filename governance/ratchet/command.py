"""Keeps an application's code from going round the gate, the door and the perimeter."""

import argparse
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from governance.ratchet import baseline, config, reports
from governance.ratchet.baseline import Verdict
from governance.ratchet.config import Config
from governance.ratchet.places import Misuse
from governance.ratchet.scan import scan

ROUTE = "/api/v1/ratchet-reports"
TIMEOUT_SECONDS = 30
HOLDS, REGRESSION, MISUSE = 0, 1, 2


def upload(url: str, report: dict[str, Any]) -> None:
    token = os.environ.get("CARBON_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise Misuse("--upload needs an operator's API token in CARBON_TOKEN.")
    if not re.fullmatch(r"https?://[^\s@?#]+", url):
        raise Misuse("--upload takes Carbon's address, such as https://carbon.example.com.")
    import requests  # Slow to import, and seldom needed.

    address, bearer = url.rstrip("/").removesuffix(ROUTE) + ROUTE, f"Bearer {token}"
    # A redirect would take the token with it. With no `auth`, requests would look in ~/.netrc.
    options: Any = {"timeout": TIMEOUT_SECONDS, "allow_redirects": False, "auth": lambda r: r}
    try:
        answer = requests.post(address, json=report, headers={"Authorization": bearer}, **options)
    except (requests.RequestException, ValueError) as error:
        raise Misuse(f"Could not upload to {url}: {error}") from None
    if answer.status_code >= 300:
        why = answer.reason
        with suppress(KeyError, TypeError, ValueError):
            why = answer.json()["detail"]
        raise Misuse(f"The upload was refused with {answer.status_code}: {why}")
    if answer.status_code != 201:
        raise Misuse(f"{urlsplit(url).netloc} is not Carbon: it answered {answer.status_code}.")


def init(root: Path) -> tuple[Config, Verdict]:
    """Records today's counts as the baseline, and writes a configuration if there is none."""
    if (root / baseline.FILE).exists():
        raise Misuse(f"{root / baseline.FILE} exists. To lower it, run `carbon ratchet update`.")
    configured = (root / config.FILE).exists()
    settings = Config.load(root) if configured else Config.parse("", root)
    found = scan(root, settings)
    if not configured:
        (root / config.FILE).write_text(config.template(root), "utf-8", "replace")
    baseline.save(root, counts := baseline.first(found))
    _say(f"Commit {config.FILE} and {baseline.FILE}, and run `carbon ratchet check` in CI.")
    return settings, baseline.judge(found, counts)


def check(root: Path) -> tuple[Config, Verdict]:
    """Fails if any file has more offences than the baseline allows it. Writes nothing."""
    settings, allowed = Config.load(root), baseline.load(root)
    return settings, baseline.judge(scan(root, settings), allowed)


def update(root: Path) -> tuple[Config, Verdict]:
    """Lowers the baseline to today's counts, and follows renames. It never raises a count."""
    settings, verdict = check(root)
    baseline.save(root, lowered := verdict.lowered())
    return settings, baseline.judge(verdict.scan, lowered)


def main(arguments: list[str]) -> int:
    asked = _parser().parse_args(arguments)
    status = HOLDS
    try:
        if not asked.dir.is_dir():
            raise Misuse(f"{asked.dir} is not a folder.")
        settings, verdict = asked.action(asked.dir)
        if not verdict.holds or (asked.strict and verdict.slack):
            status = REGRESSION
        sys.stdout.write(reports.FORMATS[asked.format](verdict) + "\n")
        if asked.upload is not None:
            upload(asked.upload, {"repository": settings.name, **reports.summary(verdict)})
    except (Misuse, OSError) as error:
        _say(f"carbon ratchet: {error}")
        return status or MISUSE
    return status


def _say(message: str) -> None:
    sys.stderr.write(f"{message}\n")


def _parser() -> argparse.ArgumentParser:
    exits = "Exit 0: they hold. 1: a regression. 2: misuse."
    parser = argparse.ArgumentParser("carbon ratchet", description=__doc__, epilog=exits)
    actions = parser.add_subparsers(required=True, metavar="init|check|update")
    for action in (init, check, update):
        each = actions.add_parser(action.__name__, help=action.__doc__, description=action.__doc__)
        each.set_defaults(action=action, strict=False)
        each.add_argument("dir", nargs="?", type=Path, default=Path(), metavar="DIR")
        each.add_argument("--format", choices=reports.FORMATS, default="text")
        each.add_argument(
            "--json", dest="format", action="store_const", const="json", help="--format json"
        )
        about = "send Carbon the counts, with CARBON_TOKEN"
        each.add_argument("--upload", metavar="URL", help=about)
        if action is check:
            about = "also fail if the baseline could be lowered"
            each.add_argument("--strict", action="store_true", help=about)
    return parser
