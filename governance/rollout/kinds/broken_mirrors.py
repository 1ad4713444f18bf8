"""Gives a mirror a new table when the catalog has lost its own, or the bucket some of its files."""

from django.db import transaction
from django.utils import timezone

from governance import locks
from governance.census.planes import Planes
from governance.census.table_files import LostFiles, TableFiles
from governance.decisions.plan import Change
from governance.models import Binding, Dataset, Decision, Mirror
from governance.refusals import GuardFailed
from governance.rollout import losses
from governance.rollout.kinds.base import find_table, lock_both_sides
from storage.catalog import open_catalog_as_admin
from storage.messages import _

GONE, DAMAGED = _("gone from the catalog"), _("damaged")


def obstacle(dataset: Dataset) -> str | None:
    """Why no other decision can copy rows to its table."""
    is_gone = hasattr(dataset, "binding") and Planes().table(dataset) is None
    return _("The catalog has lost its table. Propose recopy-mirror first.") if is_gone else None


def fault_of(dataset: Dataset) -> str | None:
    """What no copy into the same table would fix: its history would still name the lost files."""
    if not hasattr(dataset, "binding"):
        return None
    if (table := Planes().table(dataset)) is None:
        return GONE
    return DAMAGED if LostFiles.of(TableFiles.of(table)) else None


def replacement(dataset: Dataset, fault: str) -> Change:
    note = _("Its table is {fault}, so it gets a new one, with the default layout and retention.")
    location = dataset.binding.location
    return Change.to(dataset, "replace", before=location, note=note.format(fault=fault))


def replace_table(dataset: Dataset, decision: Decision) -> None:
    """Writers wait for the copy, so that no reader finds the new table before it is whole.

    The old table's files stay in the bucket, as orphans. Until the new one is bound, reads fall
    back to PostgreSQL.
    """
    with locks.session_lock(locks.Lock.SYNC, dataset.id, wait=True), transaction.atomic():
        if (dataset := lock_both_sides(dataset.id)).native:
            raise GuardFailed(_("{dataset} is a native now.").format(dataset=dataset))
        if fault_of(dataset) is None:  # An earlier attempt got this far.
            return
        if table := Planes().table(dataset):
            losses.require_approved(decision, dataset)
            until = timezone.now()
            open_catalog_as_admin().drop_table(table.ref, purge=False, until=until, keep_files=True)
        Binding.objects.filter(dataset=dataset).delete()
        Mirror.objects.filter(dataset=dataset).delete()
        losses.copy_each([find_table(dataset.id)], decision, recopy=True)
