import json
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from governance.api.census import CensusSerializer, FindingSerializer
from governance.census.checks import CHECKS
from governance.census.runs import queue, run_censuses
from governance.models import Census, Finding, Principal, Severity

FOUND, UNKNOWN = 1, 3


class Command(BaseCommand):
    help = "Takes a census now, and prints what it found."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="print the census and its findings")
        parser.add_argument(
            "--fail-on",
            metavar="SEVERITY",
            choices=Severity.values,
            help=f"exit {FOUND} if an open finding is this serious or worse, or {UNKNOWN} if the "
            f"census is partial; one of {', '.join(Severity.values)}",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        census = self._take()
        if census.state == Census.State.FAILED:
            raise CommandError(f"The census failed: {census.error}", returncode=UNKNOWN)
        findings = Finding.objects.filter(state=Finding.State.OPEN).worst_first()
        if options["json"]:
            related = findings.select_related("workspace", "accepted_by")
            listed = FindingSerializer(related, many=True)
            self.stdout.write(json.dumps(CensusSerializer(census).data | {"findings": listed.data}))
        else:
            self._print(census)
        if least := options["fail_on"]:
            if count := findings.filter(severity__in=Severity(least).and_worse()).count():
                raise CommandError(f"Open findings, {least} or worse: {count}.", returncode=FOUND)
            if census.state == Census.State.PARTIAL:
                raise CommandError("The census is partial.", returncode=UNKNOWN)

    def _take(self) -> Census:
        census = queue(Census.Trigger.REQUEST, Principal.system(), send=False)
        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Waiting for another census", total=None)

            def show(at: Census) -> None:
                step = at.step or "planning"
                bar.update(task, description=step, completed=at.steps_done, total=at.steps or None)

            run_censuses(wait=True, progress=show)
        census.refresh_from_db()
        return census

    def _print(self, census: Census) -> None:
        table = Table("Kind", "Severity", "Found", title=f"The census is {census.state}")
        for kind, check in CHECKS.items():
            count = census.counts[kind]
            unknown = f"{seen} or more" if (seen := census.seen[kind]) else "unknown"
            table.add_row(kind, check.severity, unknown if count is None else str(count))
        console = Console(file=self.stdout, markup=False, highlight=False)  # type: ignore[arg-type]
        self.stdout.ending = ""
        console.print(table)
        if held := census.figures["storage"]:
            objects, size = held["total_objects"], held["total_bytes"]
            console.print(f"The bucket holds {objects:,} objects of {size:,} bytes.")
        for plane, reason in dict.fromkeys((u["plane"], u["reason"]) for u in census.unknowns):
            console.print(f"Could not read the {plane}: {reason}")
