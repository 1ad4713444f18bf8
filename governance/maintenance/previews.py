"""Builds the guards and preview lines that several maintenance decisions show to their approver."""

from django.db.models import QuerySet

from governance.datasets.locations import TableOwners
from governance.decisions.plan import Change, Guard
from governance.i18n import plural
from governance.models import Dataset, StagedTable
from storage.catalog import LoadedTable, Warehouse
from storage.messages import _, join


def count_by_kind(datasets: list[Dataset]) -> str:
    """Such as `3 tables and 1 volume`."""
    kinds = [str(each.kind) for each in datasets]
    parts = [plural(kinds.count(kind), kind) for kind in Dataset.Kind.values if kind in kinds]
    return join(_(" and "), parts) or _("nothing")


def objects_and_bytes(objects: int, size: int) -> str:
    amount = _("{objects} of {size}")
    return amount.format(objects=plural(objects, "object"), size=plural(size, "byte"))


def table_name(table: LoadedTable, owners: TableOwners) -> str:
    owner = owners.owner_of(table)
    return owner.name if owner else str(table.ref)


def table_change(action: str, table: LoadedTable, owners: TableOwners, **how: str) -> Change:
    """A preview line that links to the table's dataset, if it has one."""
    owner, name = owners.owner_of(table), table_name(table, owners)
    return Change(action=action, subject=name, object=owner.dataset_id if owner else None, **how)


def warehouse_evidence(warehouse: Warehouse) -> dict[str, str]:
    place = _("{id} at {prefix}").format(id=warehouse.id, prefix=warehouse.key_prefix)
    return {_("The warehouse"): place}


def none_denied(denied: list[Dataset], *, remedy: str) -> Guard:
    no = _("{datasets} would be denied. {remedy}")
    return Guard.clear_of(
        _("Nothing would be denied"),
        [each.name for each in denied],
        yes=_("No table or volume would be put outside the tenant's bounds."),
        no=no.format(datasets=count_by_kind(denied), remedy=remedy),
    )


def denied_changes(denied: list[Dataset]) -> list[Change]:
    return [Change.to(each, "deny", note=each.binding.location) for each in denied]


def denied_harms(denied: list[Dataset]) -> list[str]:
    harm = _("No credential would be given for {datasets}.")
    return [harm.format(datasets=count_by_kind(denied))] if denied else []


def staged_harms(staged: QuerySet[StagedTable]) -> list[str]:
    harm = _("{tables} cannot be committed, and must be created again.")
    return [harm.format(tables=plural(count, "staged table"))] if (count := staged.count()) else []


def no_move_under_way(moves: list[str], *, yes: str) -> Guard:
    return Guard.clear_of(_("No move is under way"), moves, yes=yes, no=_("Wait for the end of"))
