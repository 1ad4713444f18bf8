"""Decisions that soft-delete catalog tables which belong to no dataset, and that restore them."""

from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from governance.access import audit
from governance.datasets.locations import TableOwners, occupant_of
from governance.decisions import costs
from governance.decisions.kind import Kind
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.undo import Undo
from governance.i18n import plural
from governance.maintenance.base_kinds import OnTables
from governance.maintenance.parallel_steps import run_steps
from governance.maintenance.previews import table_name
from governance.maintenance.table_locks import dataset_id_at, lock_location
from governance.models import Decision, Drop, Principal
from governance.refusals import Conflict, Invalid
from storage.catalog import DroppedTable, LoadedTable, open_catalog_as_admin
from storage.messages import _
from storage.objects import open_store
from storage.tables.table import IcebergTable


class DropTable(OnTables, frozen=True):
    __doc__ = _("Drops unlinked or misplaced tables softly: they can be restored for a week.")
    kind = "drop-table"
    label = _("Drop tables that have no dataset")
    undone_in_parts = True

    def title(self) -> str:
        title = _("Drop the tables of {warehouse} that have no dataset")
        if self.tables:
            title = _("Drop {tables} with no dataset")
        return title.format(tables=plural(len(self.tables), "table"), warehouse=self.warehouse)

    def validate_proposal(self) -> None:
        self.require_a_choice()
        if not self.plan().preview.changes:
            raise Invalid(_("No table there is without a dataset."), field="params.warehouse")

    def plan(self) -> Plan:
        catalog, tables, owners = open_catalog_as_admin(), list(self.chosen()), TableOwners()
        if not self.tables:
            tables = list(filter(owners.is_unlinked, tables))
        guard = Guard.clear_of(
            _("None is a dataset's"),
            [table_name(t, owners) for t in tables if not owners.is_unlinked(t)],
            yes=_("No dataset has any of them."),
            no=_("These are dropped as datasets, by whoever manages them"),
        )
        unprotected = Guard.clear_of(
            _("None is protected"),
            [str(t.ref) for t in tables if catalog.is_protected(t.ref, t.uuid)],
            yes=_("The catalog protects none of them against deletion."),
            no=_("The catalog protects these against deletion"),
        )
        days = Drop.KEPT_FOR.days
        summary = _(
            "{tables} will be dropped, and can be restored for {days} days. Until then the "
            "warehouse cannot be retired."
        )
        preview = Preview(
            summary=summary.format(tables=plural(len(tables), "table"), days=days),
            changes=[_drop_change(table) for table in tables],
            harms=[
                _("After {days} days the files are deleted for good.").format(days=days),
                _("Whoever uses these tables straight from the catalog loses them at once."),
            ],
            figures={"tables": len(tables)},
            recommendation="review",
            advice=_("If in doubt, adopt them and look at their rows first."),
            # A commit shows that somebody uses the table.
            evidence={each.location: each.metadata_location.rpartition("/")[2] for each in tables},
        )
        return Plan(guards=[guard, unprotected], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        shown = decision.preview["evidence"]
        run_steps(decision, {at: partial(_drop, at, shown[at], decision, actor) for at in shown})
        return {"dropped": len(shown)}

    def inverse(self, decision: Decision) -> Kind | None:
        return UndropTable.unless_done(decision)


def _drop_change(table: LoadedTable) -> Change:
    rows = IcebergTable(open_catalog_as_admin(), table).row_count
    note = _("Rows: unknown.") if rows is None else _("Rows: {rows:,}.").format(rows=rows)
    return Change(action="drop", subject=str(table.ref), before=table.location, note=note)


def _drop(location: str, file: str, decision: Decision, actor: Principal) -> None:
    with lock_location(location), transaction.atomic():
        table = occupant_of(location)
        if table and table.dropped:
            return
        if table is None or table.moved or dataset_id_at(location):
            raise Conflict(_("It has been adopted or moved since the approval."))
        if not table.metadata_location.endswith(f"/{file}"):
            raise Conflict(_("It has been written to since the approval."))
        audit.record("dropped-table", decision, actor=actor, location=location)
        until = timezone.now() + Drop.KEPT_FOR
        open_catalog_as_admin().drop_table(table.ref, purge=False, until=until)


class UndropTable(Undo, frozen=True):
    __doc__ = _("Takes back a drop-table, while its tables can still be restored.")
    kind = "undrop-table"
    label = _("Restore dropped tables")
    takes_back = DropTable.kind
    long = True

    def cost(self) -> int:
        return costs.TABLE * len(self.original().preview["evidence"])

    def dropped(self) -> list[DroppedTable]:
        catalog, locations = open_catalog_as_admin(), self.original().preview["evidence"]
        return [
            table
            for warehouse in catalog.warehouses()
            for table in catalog.dropped_tables(warehouse.id)
            if table.location in locations and table.expires_at > timezone.now()
        ]

    def plan(self) -> Plan:
        store, tables = open_store(), self.dropped()
        yes = _("The drop has not expired.")
        no = _("The drop has expired, or has been taken back already.")
        restorable = Guard.that(_("There is something to restore"), bool(tables), yes=yes, no=no)
        gone = [each.location for each in tables if not store.exists(each.metadata_location)]
        yes, no = _("Each table's metadata file was found."), _("The bytes are gone from")
        guards = [restorable, Guard.clear_of(_("The bytes are there"), gone, yes=yes, no=no)]
        summary = _("{tables} will be live again, with no dataset.")
        changes = [Change(action="restore", subject=str(t.ref), after=t.location) for t in tables]
        others = self.original().preview["evidence"].keys() - {each.location for each in tables}
        note = _("It is live, or its drop has expired.")
        preview = Preview(
            summary=summary.format(tables=plural(len(tables), "table")),
            changes=changes
            + [Change(action="keep", subject=at, note=note) for at in sorted(others)],
            evidence={each.location: _("dropped") for each in tables},
            harmless=True,
        )
        return Plan(guards=guards, preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        undrop = open_catalog_as_admin().undrop_table
        shown = decision.preview["evidence"]
        steps = {t.location: partial(undrop, t.ref, t.uuid) for t in self.dropped()}
        run_steps(decision, steps, done=len(shown) - len(steps))
        return {"restored": len(shown)}
