"""One step of a compaction: rewrites some groups of files, checks them, and commits them.

The caller holds the table's location throughout, so nothing erases, expires or moves what the step
reads. Writers are held only for the commit, which is built on whatever they have written by then.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from datetime import timedelta
from uuid import uuid4

from django.conf import settings
from django.utils import timezone

from governance.census.small_files import why_not_automatic
from governance.datasets.commits import COMPACT, sealed_commit, table_of
from governance.maintenance import compaction_budget as budget
from governance.maintenance import spark_compaction
from governance.maintenance.table_locks import lock_writers, refuse_if_moving
from governance.models import Compaction, Dataset, Mirror, Principal
from governance.refusals import EngineUnable
from storage.errors import CommitConflict
from storage.messages import _
from storage.rows.batches import MIB
from storage.tables.compact.inventory import Inventory
from storage.tables.compact.plan import FileCounts, Group, plan_compaction, usual_group_bytes
from storage.tables.compact.replacement import Outcome, Replacement
from storage.tables.compact.rewrite import Rewritten, rewrite
from storage.tables.table import IcebergTable

# A step starts no further group after this long, so that other work gets its turn.
STEP_SECONDS = 10
# A commit whose sender died may still land. Its files are left alone for this long.
COMMIT_MAY_TAKE = timedelta(minutes=1)


class Stopped(Exception):
    """The compaction ends here, with work left."""


def take_step(compaction: Compaction, location: str) -> bool:
    """Returns whether the compaction is done."""
    datasets = Dataset.objects.tables().with_related().with_seal()
    dataset = datasets.filter(id=compaction.dataset_id, binding__location=location).first()
    if dataset is None:
        raise Stopped(_("Its table has been dropped or moved."))
    refuse_if_moving(location)
    table, inventory = table_of(dataset), Inventory()
    is_automatic = compaction.requester_id is None
    if is_automatic and (why := why_not_automatic(dataset, table)):
        raise Stopped(why)

    uses_spark = not compaction.spark_error and spark_compaction.can_rewrite(table)
    most = spark_compaction.GROUP_BYTES if uses_spark else usual_group_bytes(table.metadata)
    most = min(most, budget.max_group_bytes()) if is_automatic else most
    manifests = inventory.manifests(table.metadata)
    plan = plan_compaction(table.metadata, manifests, most)
    if compaction.before is None:
        compaction.before = compaction.after = asdict(plan.before)
        compaction.save(update_fields=["before", "after"])
    if not plan.has_work:
        return True
    groups = list(
        budget.affordable(plan.groups, dataset.workspace_id) if is_automatic else plan.groups
    )
    if plan.groups and not groups:
        why = _("The tenant's budget of {megabytes:,} MB a day is used up.")
        raise Stopped(why.format(megabytes=settings.COMPACTION_MB_A_DAY))

    with _writing(compaction, table, inventory) as replacement:
        rewritten, ends = [], time.monotonic() + STEP_SECONDS
        for group in groups:
            compaction.rewritten_bytes += group.bytes  # First: a failure costs as much.
            compaction.save(update_fields=["rewritten_bytes"])
            rewritten.append(_rewrite(compaction, table, replacement, group, uses_spark))
            if time.monotonic() > ends:
                break
        replacement.prepare(table_of(dataset), rewritten)  # The slow part, while writers write.
        outcome = _commit(compaction, dataset, replacement, rewritten)
        _record(compaction, outcome.counts)

    is_whole = len(outcome.groups) == len(plan.groups)
    if not (is_whole or any(each.is_gain for each in outcome.groups)):
        raise Stopped(_("Rewriting its files does not make them fewer."))
    return is_whole


@contextmanager
def _writing(
    compaction: Compaction, table: IcebergTable, inventory: Inventory
) -> Iterator[Replacement]:
    """Records the write first, so that `compaction_cleanup` finds its files after any failure."""
    compaction.write_id, compaction.write_started_at = uuid4(), timezone.now()
    compaction.write_location = table.loaded.location
    compaction.save(update_fields=["write_id", "write_started_at", "write_location"])
    replacement = Replacement(table, inventory, compaction.write_id)
    yield replacement
    replacement.delete_unused()
    compaction.write_id = None
    compaction.save(update_fields=["write_id"])


def _rewrite(
    compaction: Compaction,
    table: IcebergTable,
    replacement: Replacement,
    group: Group,
    uses_spark: bool,
) -> Rewritten:
    if not uses_spark or group.bytes < settings.COMPACTION_SPARK_FROM_MB * MIB:
        return rewrite(table, group, replacement.write)
    try:
        rewritten = spark_compaction.rewrite(compaction, table, group, replacement.write)
    except EngineUnable as error:
        compaction.spark_error = error.detail
        compaction.rewritten_bytes -= group.bytes
        compaction.save(update_fields=["spark_error", "rewritten_bytes"])
        raise CommitConflict(_("Spark failed, so the worker takes over.")) from None
    compaction.spark_bytes += group.bytes
    return rewritten


def _commit(
    compaction: Compaction, seen: Dataset, replacement: Replacement, rewritten: list[Rewritten]
) -> Outcome:
    with lock_writers(seen.id) as dataset:
        if dataset is None or dataset.status == Dataset.Status.DELETED:
            raise Stopped(_("Its table has been dropped or moved."))
        actor = compaction.requester or Principal.system()
        sealed = sealed_commit(dataset, COMPACT, transaction_id=uuid4(), actor=actor)
        with _in_doubt(compaction), sealed if dataset.native else nullcontext() as commit:
            table = commit.table if commit else table_of(dataset)
            outcome = replacement.commit(table, rewritten, commit.summary if commit else {})
        if hasattr(dataset, "mirror") and table.has_rows_of(dataset.mirror.snapshot_id):
            # Expiry keeps the snapshot that a mirror was verified at, and with it the old files.
            Mirror.objects.filter(dataset=dataset).update(snapshot_id=table.snapshot_id)
    return outcome


@contextmanager
def _in_doubt(compaction: Compaction) -> Iterator[None]:
    """Holds back the clean-up, unless the commit is known to have landed or to have lost."""

    def hold_back(pause: timedelta) -> None:
        compaction.not_before = timezone.now() + pause
        row = Compaction.objects.using("journal").filter(id=compaction.id)
        row.update(not_before=compaction.not_before)

    hold_back(COMMIT_MAY_TAKE)
    try:
        yield
    except CommitConflict:
        hold_back(timedelta())
        raise
    hold_back(timedelta())


def _record(compaction: Compaction, counts: FileCounts) -> None:
    compaction.after, compaction.attempts, compaction.note = asdict(counts), 0, ""
    compaction.save(update_fields=["after", "attempts", "note", "spark_bytes"])
