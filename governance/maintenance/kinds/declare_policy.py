"""Decisions that set file sizes and snapshot retention on tables that have none, or unset them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Annotated, Any, Literal
from uuid import UUID

from django.db import transaction
from pydantic import Field

from governance.access import audit
from governance.datasets.commits import alter_table, lock_for_write
from governance.datasets.locations import TableOwners
from governance.decisions import costs
from governance.decisions.kind import Kind
from governance.decisions.plan import Guard, Plan, Preview
from governance.decisions.undo import Undo
from governance.gate.layout import MIB, Layout, Retention, undeclared
from governance.i18n import plural
from governance.maintenance.base_kinds import OnTables, live_tables
from governance.maintenance.parallel_steps import Step, run_steps
from governance.maintenance.previews import table_change
from governance.models import Binding, Decision, Principal
from governance.refusals import Invalid
from storage.catalog import Json, LoadedTable, TableChange, TableRef, open_catalog_as_admin
from storage.messages import _, join

NAMES = {"layout": _("layout"), "retention": _("retention")}

Mebibytes = Annotated[int, Field(ge=1, le=2**14)]
# The update for a table as it is at that moment, or None if it needs none.
Edit = Callable[[LoadedTable], Json | None]


class DeclarePolicy(OnTables, frozen=True):
    __doc__ = _("Declares a layout and a retention on tables that lack them: those named, or all.")
    kind = "declare-policy"
    label = _("Set file sizes and snapshot retention")
    undone_in_parts = True

    policies: Literal["both", "layout", "retention"] = "both"
    target_file_mib: Mebibytes = Layout().target_file_bytes // MIB
    row_group_mib: Annotated[Mebibytes, Field(lt=2**11)] = Layout().row_group_bytes // MIB
    snapshot_days: Annotated[int, Field(ge=1, le=36_500)] = Retention().snapshot_days
    snapshots_kept: Annotated[int, Field(ge=1, le=10**6)] = Retention().snapshots_kept

    @property
    def declared(self) -> dict[str, dict[str, str]]:
        both = {
            "layout": Layout(self.target_file_mib * MIB, self.row_group_mib * MIB).properties,
            "retention": Retention(self.snapshot_days, self.snapshots_kept).properties,
        }
        return {name: each for name, each in both.items() if self.policies in (name, "both")}

    def lacking(self, table: LoadedTable) -> list[str]:
        return [policy for policy in undeclared(table) if policy in self.declared]

    def title(self) -> str:
        tables = plural(len(self.tables), "table") if self.tables else _("the tables that lack it")
        title = _("Declare {policies} on {tables}")
        return title.format(policies=_named(self.declared), tables=tables)

    def validate_proposal(self) -> None:
        if not [table.uuid for table in self.chosen() if self.lacking(table)]:
            why = _("Every one of these tables declares it already.")
            raise Invalid(why, field="params.tables")

    def plan(self) -> Plan:
        owners, changes, evidence, with_history = TableOwners(), [], {}, 0
        for table in self.chosen():
            if lacking := self.lacking(table):
                evidence[str(table.uuid)] = _named(lacking)
                changes.append(table_change("declare", table, owners, after=_named(lacking)))
                snapshots = len(table.metadata.get("snapshots") or ())
                with_history += "retention" in lacking and snapshots > self.snapshots_kept
            elif self.tables:
                changes.append(table_change("keep", table, owners, note=_("It declares its own.")))
        sizes = {"file": self.target_file_mib, "row_group": self.row_group_mib}
        fits = self.row_group_mib <= self.target_file_mib
        no = _("{row_group} MiB is more than the target of {file} MiB.").format(**sizes)
        guard = Guard.that(_("A row group fits in a file"), fits, yes=_("It does."), no=no)
        retention = _("snapshots kept for {days}, and always the last {n}")
        days = plural(self.snapshot_days, "day")
        words = {
            "layout": _("files of {file} MiB with row groups of {row_group} MiB").format(**sizes),
            "retention": retention.format(days=days, n=self.snapshots_kept),
        }
        policies = join("; ", (words[each] for each in self.declared))
        summary = _(
            "{tables} will declare {policies}. What a table declares already stays, and no file "
            "is rewritten."
        )
        harm = _("{tables} can lose old snapshots when retention next runs.")
        figures = {name: sum(name in each for each in evidence.values()) for name in self.declared}
        preview = Preview(
            summary=summary.format(tables=plural(len(evidence), "table"), policies=policies),
            changes=changes,
            harms=[harm.format(tables=plural(with_history, "table"))] if with_history else [],
            figures=figures,
            evidence=evidence,
        )
        return Plan(guards=[guard] if "layout" in self.declared else [], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        shown = decision.preview["evidence"]

        def declare(table: LoadedTable) -> Json | None:
            policies = [each for each in self.lacking(table) if each in shown[str(table.uuid)]]
            updates = {k: v for each in policies for k, v in self.declared[each].items()}
            return {"action": "set-properties", "updates": updates} if updates else None

        return _edit_each(decision, declare, actor)

    def inverse(self, decision: Decision) -> Kind | None:
        return WithdrawPolicy.unless_done(decision)


class WithdrawPolicy(Undo, frozen=True):
    __doc__ = _("Takes back a declare-policy, on the tables where nobody has changed it since.")
    kind = "withdraw-policy"
    label = _("Take back file sizes and snapshot retention")
    takes_back = DeclarePolicy.kind
    long = True

    def cost(self) -> int:
        return costs.of_every_table()

    def plan(self) -> Plan:
        original, owners, changes, evidence = self.original(), TableOwners(), [], {}
        for table in _tables_shown(original):
            if declared := _named(_still_declared(original, table)):
                evidence[str(table.uuid)] = declared
                changes.append(table_change("withdraw", table, owners, before=declared))
            else:
                note = _("It has been changed since.")
                changes.append(table_change("keep", table, owners, note=note))
        summary = _(
            "{tables} will no longer declare it. Snapshots that have expired do not come back."
        ).format(tables=plural(len(evidence), "table"))
        preview = Preview(summary=summary, changes=changes, evidence=evidence)
        return Plan(guards=[], preview=preview.unless_idle())

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        original = self.original()

        def withdraw(table: LoadedTable) -> Json | None:
            names = [name for each in _still_declared(original, table).values() for name in each]
            return {"action": "remove-properties", "removals": names} if names else None

        return _edit_each(decision, withdraw, actor)


def _named(policies: Iterable[str]) -> str:
    return join(_(" and "), (NAMES[each] for each in policies))


def _still_declared(declaration: Decision, table: LoadedTable) -> dict[str, dict[str, str]]:
    stated = table.metadata.get("properties") or {}
    return {
        policy: properties
        for policy, properties in DeclarePolicy.model_validate(declaration.params).declared.items()
        if policy in declaration.preview["evidence"][str(table.uuid)]
        and properties.items() <= stated.items()
    }


def _tables_shown(decision: Decision) -> Iterator[LoadedTable]:
    """Finds the preview's tables by UUID, which a table keeps when it moves."""
    return (table for table in live_tables() if str(table.uuid) in decision.preview["evidence"])


def _edit_each(decision: Decision, edit: Edit, actor: Principal) -> dict[str, Any]:
    steps, done = dict[str, Step](), 0
    for table in _tables_shown(decision):
        if edit(table):
            steps[table.location] = partial(_edit, table.ref, table.uuid, edit, decision, actor)
        else:  # In an earlier turn.
            done += 1
    run_steps(decision, steps, done=done)
    return {"tables": done + len(steps)}


@transaction.atomic
def _edit(ref: TableRef, uuid: UUID, edit: Edit, decision: Decision, actor: Principal) -> None:
    binding = Binding.objects.filter(table_uuid=uuid, name=ref.name).first()
    dataset = lock_for_write(binding.dataset_id) if binding else None
    catalog = open_catalog_as_admin()
    table = catalog.load_table(dataset.binding.ref if dataset else ref)
    if table.uuid != uuid or (update := edit(table)) is None:
        return
    change = TableChange(table.ref, [{"type": "assert-table-uuid", "uuid": str(uuid)}], [update])
    detail = {"changes": [update], "location": table.location, "decision": decision.id}
    audit.record("altered", dataset or decision, actor=actor, **detail)
    alter_table(dataset, change, actor=actor)
