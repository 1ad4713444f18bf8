"""Checks on the bucket: stray objects, the files of dropped tables, and lifecycle rules."""

from collections.abc import Iterator

from governance.census import grouping
from governance.census.bucket_scan import scan_bucket
from governance.census.check import CheckResult, Scope, Subject, Unknown, check
from governance.census.planes import Planes, table_facts
from governance.datasets.locations import DROPPED
from governance.models import Severity
from storage.messages import _
from storage.objects import open_store


@check(
    "orphan-object",
    Severity.LOW,
    Scope.PREFIX,
    title=_("File that belongs to nothing"),
    meaning=_("An object lies under no table, view, volume, birth, relocation or quarantine."),
    remedy=_("Find out who wrote it. If nobody needs it, propose purge."),
    needs_database=False,
)
def orphan_object(planes: Planes) -> Iterator[CheckResult]:
    for prefix, orphans in scan_bucket(planes).orphans.items():
        name, tenant = prefix or _("outside every warehouse"), planes.tenants_by_prefix.get(prefix)
        location = open_store().location(prefix)
        yield from grouping.results(
            orphans,
            Subject(location, name, tenant),
            _("Nothing claims it."),
            {"claimant": None, "every_warehouse_listed": planes.coverage.covers(location)},
            planes.accepted("orphan-object"),
        )


@check(
    "unreferenced-file",
    Severity.LOW,
    Scope.PREFIX,
    title=_("File that its table does not use"),
    meaning=_("A file has lain in a table for over three days, and nothing in the table names it."),
    remedy=_("Propose purge. A write that failed most often leaves these."),
    needs_database=False,
)
def unreferenced_file(planes: Planes) -> Iterator[CheckResult | Unknown]:
    for table in scan_bucket(planes).tables:
        subject = Subject.table(table.claim, planes)
        if table.unreferenced_error and table.claim.kind != DROPPED:
            yield Unknown.because(table.unreferenced_error, subject)
        else:
            summary = _("No snapshot or metadata log of {table} reaches it.")
            summary = summary.format(table=subject.name)
            facts, accepted = table_facts(table.claim), planes.accepted("unreferenced-file")
            if table.lost:
                summary = _("Its table is damaged, and may need it under another name.")
                facts["damaged"] = True
            yield from grouping.results(table.unreferenced, subject, summary, facts, accepted)


@check(
    "unrecoverable-drop",
    Severity.HIGH,
    Scope.PREFIX,
    title=_("Dropped table that cannot be restored"),
    meaning=_("A dropped table is promised to be restorable, but files that it needs are gone."),
    remedy=_(
        "Put the files back from a backup, or accept the loss. It closes when the drop expires."
    ),
    needs_database=False,
)
def unrecoverable_drop(planes: Planes) -> Iterator[CheckResult | Unknown]:
    for table in scan_bucket(planes).tables:
        if table.claim.kind != DROPPED:
            continue
        subject, until = Subject.table(table.claim, planes), table.restorable_until
        if table.error:
            yield Unknown.because(table.error, subject)
        elif table.lost.missing and until:
            summary = _(
                "It is listed as restorable until {until:%Y-%m-%d}, but its bytes are gone."
            )
            yield CheckResult(
                subject,
                summary.format(until=until),
                catalog=table_facts(table.claim) | {"restorable_until": until},
                bucket=table.loss_facts,
                members=table.lost.members,
            )


@check(
    "lifecycle-conflict",
    Severity.CRITICAL,
    title=_("Bucket rule that deletes live files"),
    meaning=_("A lifecycle rule of the bucket deletes files by age, and live tables lie under it."),
    remedy=_("Remove or narrow the rule at the store. Expire snapshots with declare-policy."),
    needs_database=False,
    needs_mapping=False,
)
def lifecycle_conflict(planes: Planes) -> Iterator[CheckResult]:
    for rule in planes.fetch(lambda: open_store().expiries()):
        expiring = open_store().location(rule.prefix)
        folders = ((claim, f"{claim.location}/") for claim in planes.tables)
        under = (each for each, at in folders if at.startswith(expiring) or expiring.startswith(at))
        if names := [claim.name for claim in under if planes.load(claim)]:
            summary = _("It deletes all under {folder} {when}. Live tables there: {n:,}.")
            yield CheckResult(
                Subject(f"{rule.name} {expiring}", rule.name or expiring),
                summary.format(folder=expiring, when=rule.when, n=len(names)),
                catalog={"live_tables": len(names), "such_as": names[:5]},
                bucket={"rule": rule.name, "prefix": rule.prefix, "expires": rule.when},
            )
