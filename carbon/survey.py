"""Takes a census of an Iceberg REST catalog and its bucket, with no database. Changes nothing."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

FOUND, UNKNOWN = 1, 3
SEVERITIES = ("info", "low", "medium", "high", "critical")
SHOWN_OF_A_KIND = 10
PARTS = ("total", "data", "metadata", "orphan")

# Each option, and the setting that it stands in for.
SETTINGS = {
    "catalog": "CARBON_CATALOG_URL",
    "kind": "CARBON_CATALOG",
    "warehouse": "CARBON_CATALOG_WAREHOUSES",
    "bucket": "CARBON_S3_BUCKET",
    "endpoint": "CARBON_S3_ENDPOINT",
    "region": "CARBON_S3_REGION",
}


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    given = vars(options) | {"warehouse": ",".join(options.warehouse)}
    os.environ.update({setting: given[name] for name, setting in SETTINGS.items() if given[name]})
    for name in ("catalog", "bucket"):
        if not os.environ.get(SETTINGS[name]):
            parser.error(f"name the {name} with --{name} or {SETTINGS[name]}")
    census = _take(parser)
    if options.json:
        sys.stdout.write(json.dumps(census, default=lambda moment: moment.isoformat()) + "\n")
    else:
        _print(census)
    if options.fail_on:
        serious = SEVERITIES[SEVERITIES.index(options.fail_on) :]
        if any(finding["severity"] in serious for finding in census["findings"]):
            return FOUND
    saw_nothing = census["figures"]["storage"] is None
    return UNKNOWN if saw_nothing or (options.fail_on and census["unknowns"]) else 0


def _take(parser: argparse.ArgumentParser) -> dict[str, Any]:
    import django

    from storage import interlock
    from storage.catalog.config import catalogs_in
    from storage.errors import NotPermitted, StorageError
    from storage.objects import open_store

    interlock.engage(lambda: NotPermitted("A survey changes nothing"))
    try:
        if None in catalogs_in(os.environ):
            parser.error("the built-in catalog needs Carbon's database: run `carbon census`")
        # A `carbon up` that happens to be running must lend it no key and no database.
        with tempfile.TemporaryDirectory() as nowhere:
            os.environ.update(CARBON_HOME=nowhere, CARBON_DATABASE_URL="")
            django.setup()
        open_store()
    except (StorageError, ValueError) as error:
        parser.error(str(error))

    from governance.census.standalone import take_census

    return take_census()


def _print(census: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.filesize import decimal
    from rich.table import Table

    from governance.census.checks import CHECKS

    console = Console(markup=False, highlight=False, emoji=False)

    def say(line: str = "") -> None:
        console.print(_plain(line), soft_wrap=True)

    counts = Table("Kind", "Severity", "Found", title=f"The survey is {census['state']}")
    for kind, count in census["counts"].items():
        unknown = f"{seen:,} or more" if (seen := census["seen"][kind]) else "unknown"
        counts.add_row(kind, CHECKS[kind].severity, unknown if count is None else f"{count:,}")
    console.print(counts)

    if storage := census["figures"]["storage"]:
        sizes = Table("Where", "Tables", "Objects", *map(str.title, PARTS))
        for row in (row for row in storage if row["level"] != "table"):
            numbers = (_shown(row[name], "{:,}".format) for name in ("tables", "total_objects"))
            held = (_shown(row[f"{part}_bytes"], decimal) for part in PARTS)
            sizes.add_row(_plain(row["name"]), *numbers, *held)
        console.print(sizes)

    for kind in dict.fromkeys(finding["kind"] for finding in census["findings"]):
        found = [finding for finding in census["findings"] if finding["kind"] == kind]
        say()
        say(f"{kind}:")
        for finding in found[:SHOWN_OF_A_KIND]:
            say(f"  {finding['subject']}: {finding['summary']}")
        if len(found) > SHOWN_OF_A_KIND:
            say(f"  And {len(found) - SHOWN_OF_A_KIND:,} more, which --json lists.")
    say()
    if census["seen"]["orphan-object"]:
        say("An orphan may be a view's, or lie in a warehouse that this survey was not shown.")
    for each in census["unknowns"]:
        subject = f" for {each['subject']}" if each["subject"] else ""
        say(f"Could not read the {each['plane']}{subject}: {each['reason']}")
    for reason in dict.fromkeys(census["not_checked"].values()):
        kinds = (kind for kind, why in census["not_checked"].items() if why == reason)
        say(f"Not checked: {', '.join(kinds)}. {reason}")


def _shown(figure: int | None, written: Callable[[int], str]) -> str:
    return "unknown" if figure is None else written(figure)


def _plain(text: str) -> str:
    """Escapes control characters. Whoever writes to the bucket chooses its keys."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "carbon survey",
        description=__doc__,
        epilog="Secrets come from the environment: the bucket's key as Carbon's settings name it, "
        "and CARBON_CATALOG_TOKEN or CARBON_CATALOG_CREDENTIAL. "
        "See docs/how-to/survey-a-catalog.md.",
    )
    parser.add_argument("--catalog", metavar="URL", help="what comes before /v1/config")
    parser.add_argument(
        "--kind", choices=["rest", "lakekeeper"], help="Lakekeeper lists its own warehouses"
    )
    parser.add_argument(
        "--warehouse",
        metavar="NAME=PREFIX/",
        action="append",
        default=[],
        help="a warehouse, and the folder of the bucket that holds it; may be repeated",
    )
    parser.add_argument("--bucket")
    parser.add_argument("--endpoint", metavar="URL", help="of the object store, unless it is AWS")
    parser.add_argument("--region")
    parser.add_argument("--json", action="store_true", help="print all findings and figures")
    parser.add_argument(
        "--fail-on",
        metavar="SEVERITY",
        choices=SEVERITIES,
        help=f"exit {FOUND} if a finding is this serious or worse, or {UNKNOWN} if the survey is "
        f"partial; one of {', '.join(SEVERITIES)}",
    )
    return parser
