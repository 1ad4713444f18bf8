import json
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction

from carbon.local.errors import StackError
from carbon.local.probes import require_database
from governance.access import audit
from governance.estate.attach.attaching import attach
from governance.estate.attach.fit import Fit
from governance.estate.attach.introspection import address_of
from governance.estate.attach.mapping import MAX_FILE_SIZE
from governance.estate.attach.report import EstateReport, check, printed_sql
from governance.estate.attach.sampling import Sample
from governance.estate.attach.trial_writes import Trials
from governance.estate.attach.verification import MappingVerification
from governance.estate.attachment import Mode
from governance.models import Installation, Principal
from governance.refusals import Invalid, Refusal
from storage.errors import StorageError

MISFIT, MISUSE = 1, 2
EXITS = f"Exits 0 if it fits, {MISFIT} if not, and {MISUSE} if it cannot be checked."
URL = "the estate's database; CARBON_ESTATE_URL keeps its password out of the process list"
SQL_HEADINGS = {
    "observe": "To observe",
    "govern": "To govern",
    "admit_values": "To admit the values that Carbon writes",
    "admit_iceberg": "To admit iceberg, before P0",
    "indexes": "To spare an upsert or a delete from reading a whole dataset",
    "facts": "For the application, to read a dataset's facts",
}
# What `carbon estate sql` prints for each purpose.
SQL_PARTS = {
    "observe": ["observe"],
    "govern": ["govern", "admit_values", "admit_iceberg"],
    "facts": ["facts"],
}


class Command(BaseCommand):
    help = "Check whether an existing database fits Carbon, or attach to it."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        checking = actions.add_parser("check", help="report on a database, and change nothing")
        checking.epilog = EXITS
        checking.add_argument("--database-url", metavar="URL", help=URL)
        checking.add_argument("--mapping", type=Path, metavar="FILE", help="check this mapping")
        checking.add_argument("--suggest", type=Path, metavar="FILE", help="write a mapping here")
        checking.add_argument("--json", action="store_true", help="print the report as JSON")
        checking.add_argument(
            "--no-writes", action="store_true", help="try no write, though each is rolled back"
        )

        printing = actions.add_parser("sql", help="print SQL under the database's own names")
        printing.add_argument("purpose", choices=list(SQL_PARTS))
        printing.add_argument("--database-url", metavar="URL", help=URL)
        printing.add_argument("--mapping", type=Path, metavar="FILE", required=True)

        attaching = actions.add_parser("attach", help="attach by a mapping, or by a changed one")
        attaching.add_argument("--mapping", type=Path, metavar="FILE", required=True)
        attaching.add_argument("--mode", choices=[mode.value for mode in Mode], required=True)
        attaching.add_argument("--database-url", metavar="URL", help=f"to observe: {URL}")
        attaching.add_argument(
            "--history", metavar="URL", help="to govern: the observer's database, to go on from"
        )

    def handle(self, *, action: str, **options: Any) -> None:
        try:
            getattr(self, f"_{action}")(**options)
        except (Refusal, StackError, StorageError) as error:
            fields = getattr(error, "fields", {}).items()
            lines = "".join(f"\n  {key}: {' '.join(fixes)}" for key, fixes in fields)
            said = f"The mapping needs fixing.{lines}" if lines else error
            raise CommandError(said, returncode=MISUSE) from None
        except OSError as error:
            raise CommandError(f"{error.filename}: {error.strerror}.", returncode=MISUSE) from None

    def _check(
        self, *, database_url: str | None, mapping: Path | None, suggest: Path | None, **rest: Any
    ) -> None:
        text = _read(mapping) if mapping else None
        report = check(address_of(_url(database_url)), text, writes=not rest["no_writes"])
        if suggest:
            with suggest.open("x", encoding="utf-8") as file:
                file.write(report.mapping)
        if rest["json"]:
            self.stdout.write(json.dumps(report.to_json(), indent=2))
        else:
            self._print(report, with_mapping=not (mapping or suggest))
        if not report.fits:
            raise SystemExit(MISFIT)

    def _sql(self, *, purpose: str, database_url: str | None, mapping: Path, **_: Any) -> None:
        sql = printed_sql(address_of(_url(database_url)), _read(mapping))
        self.stdout.write("\n".join(line for part in SQL_PARTS[purpose] for line in sql[part]))

    def _attach(
        self, *, mapping: Path, mode: str, database_url: str | None, history: str | None, **_: Any
    ) -> None:
        if not settings.DATABASE_URL:
            raise Invalid(
                "Set CARBON_DATABASE_URL: to the estate's database to govern, or to an empty one "
                "to observe. `carbon up --observe FILE` brings its own."
            )
        require_database()
        if mode == Mode.OBSERVE:
            database_url = database_url or os.environ.get("CARBON_ESTATE_URL")
        attached = attach(
            _read(mapping),
            Mode(mode),
            migrate=partial(call_command, "migrate", verbosity=0, skip_checks=True),
            estate=address_of(database_url) if database_url else None,
            observer=address_of(history) if history else None,
        )
        installation, found = Installation.get(), attached.discovery
        with transaction.atomic():
            audit.record("attached", installation, actor=Principal.system(), mode=mode)
        self._print_notes(attached.fit)
        self._list("These lead to the same Iceberg table as another dataset", found.contested)
        self._print_proof(attached.sample, attached.trials, found.verification)
        self.stdout.write(f"Attached in {mode} mode, at {installation.phase}.")
        if attached.is_new:
            self.stdout.write("The first owner is made by `carbon up`, or by `carbon setup`.")

    def _print(self, report: EstateReport, *, with_mapping: bool) -> None:
        matches = report.fit.matches.items()
        self._list("Found", (f"{name}: {match.theirs}" for name, match in matches))
        if with_mapping:
            self._list("Suggested mapping", report.mapping.splitlines())
        for key, heading in SQL_HEADINGS.items():
            lines = "\n".join(report.sql[key]).splitlines()
            self._list(f"{heading} (suggested SQL; none of it was run)", lines)
        self._print_notes(report.fit)
        self._list("These refuse a value that Carbon writes", report.fit.objections)
        self._list("storage_backend does not admit iceberg", report.objections or ())
        self._list("Not checked", report.unchecked)
        self._print_proof(report.sample, report.trials, report.verification)
        self.stdout.write(report.verdict)

    def _print_proof(
        self, sample: Sample | None, trials: Trials | None, found: MappingVerification | None
    ) -> None:
        figures = []
        if sample:
            self._list("These datasets cannot be read", sample.unreadable)
            share = f"{sample.readable} of {sample.sampled}"
            figures.append(f"Datasets whose first rows can be read: {share}.")
        if trials:
            self._list("These writes were refused", trials.refused)
            self._list("These could then not be tried", trials.untried)
            tried = len(trials.passed) + len(trials.refused) + len(trials.untried)
            share = f"{len(trials.passed)} of {tried}"
            figures.append(f"Trial writes that worked, all rolled back: {share}.")
        if found:
            self._list("Worth a look, in the catalog and the bucket", found.warnings)
            self._list("These should have an Iceberg table, and found none", found.unmatched)
            self._list("The catalog or the bucket disagrees with the mapping", found.faults)
            share = f"{found.matched} of {found.expected}"
            figures.append(f"Datasets that found their Iceberg table: {share}.")
        for line in figures:
            self.stdout.write(line)

    def _print_notes(self, fit: Fit) -> None:
        self._list("In the way", fit.problems)
        self._list("Missing, so derived or kept on Carbon's side", fit.missing)
        self._list("Worth a look", fit.warnings)

    def _list(self, heading: str, items: Iterable[object]) -> None:
        if lines := [f"  {each}".rstrip() for each in items]:
            self.stdout.write("\n".join([f"{heading}:", *lines, "\n"]))


def _url(given: str | None) -> str:
    if url := given or os.environ.get("CARBON_ESTATE_URL"):
        return url
    raise Invalid("Name the database to check, in --database-url or CARBON_ESTATE_URL.")


def _read(mapping: Path) -> str:
    try:
        with mapping.open(encoding="utf-8-sig") as file:
            return file.read(MAX_FILE_SIZE + 1)
    except UnicodeDecodeError:
        raise Invalid(f"{mapping} is not UTF-8 text.") from None
