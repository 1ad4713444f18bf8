"""The decision that erases rows from a dataset, its history and every copy that Carbon keeps."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import UUID

from django.db.models import Q, Value
from pydantic import Field

from governance.access.privileges import holds
from governance.datasets import lineage
from governance.decisions import bound_readers, costs, withheld_filters
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import Change, Guard, Plan, Preview, some_of
from governance.decisions.targets import Target
from governance.door.reads import shape_of
from governance.estate.rows import has_rows
from governance.i18n import plural
from governance.maintenance.erasure.hashed_filters import with_saved_hashes
from governance.maintenance.erasure.masked_columns import masked_columns
from governance.maintenance.erasure.rows import MAIN, Traces, erasable_table, erase, searched
from governance.maintenance.previews import no_move_under_way
from governance.models import Dataset, Decision, Principal, Privilege, Relocation, Substrate
from governance.refusals import (
    Conflict,
    Forbidden,
    Invalid,
    PolicyBound,
    Refusal,
    as_refusal,
    is_outage,
)
from storage.errors import BadRequest, BadValue, StorageError
from storage.messages import _, join, ngettext
from storage.objects.locations import without_partition_values
from storage.rows.filters import MAX_FILTER_LENGTH
from storage.tables.selection import Selection

ALLOWED = _("Its table allows an erasure")
ERASABLE = _("All of it can be searched and erased")
UNSHARED = _("No other table needs its files")


class EraseRows(Kind, frozen=True):
    __doc__ = _("Erases the rows that match from a dataset and all of its history, for good.")
    kind = "erase-rows"
    label = _("Erase rows")
    long = True
    may_be_a_step = False
    counts_rows = True
    row_guards = (ERASABLE, UNSHARED)

    object: UUID
    filter: Annotated[
        str,
        Field(
            min_length=1,
            max_length=MAX_FILTER_LENGTH,
            pattern=r"^[^\x00]*$",
            repr=False,
            description=_("As in SQL: customer_id = 42. The record keeps none of its values."),
        ),
    ]

    @classmethod
    def choices(cls) -> Choices:
        return {"object": Dataset.objects.tables()}

    def dataset(self) -> Dataset:
        """It may have been dropped: its rows and files are still there."""
        substrates = (Substrate.POSTGRES, Substrate.ICEBERG)
        tables = Dataset.objects.filter(kind=Dataset.Kind.TABLE, storage_backend__in=substrates)
        if found := tables.with_related().with_seal().filter(id=self.object).first():
            return found
        why = _("There is no table {dataset} on postgres or iceberg.").format(dataset=self.object)
        if view := Dataset.objects.filter(id=self.object, kind=Dataset.Kind.VIEW).first():
            why = _("{name} is a view, and stores no rows. Erase them from the tables it reads.")
            why = why.format(name=view.name)
        raise Invalid(why, field="params.object")

    def where(self) -> str:
        dataset, is_withheld = self.dataset(), withheld_filters.is_reference(self.filter)
        where = withheld_filters.reveal({"filter": self.filter}) if is_withheld else self.filter
        if not where:
            raise Invalid(withheld_filters.WRITE_AGAIN, field="params.filter")
        return with_saved_hashes(where, dataset, shape_of(dataset))

    def tested_columns(self) -> list[str]:
        try:
            return Selection(shape_of(self.dataset()), None, self.where()).tested
        except BadRequest as error:
            is_withheld = withheld_filters.is_reference(self.filter)  # The error may quote it.
            why = _("The filter no longer fits the columns.") if is_withheld else str(error)
            raise Invalid(why, field="params.filter") from None

    def validate_proposal(self) -> None:
        self.tested_columns()

    def stored_params(self) -> dict[str, Any]:
        params = self.model_dump(mode="json")
        if withheld_filters.is_reference(self.filter):
            return params
        self.validate_proposal()
        return params | {"filter": withheld_filters.withhold(self.filter)}

    def check_previewer(self, user: Principal) -> None:
        """How many rows match tells of their values. With no grant, one learns it on the record."""
        dataset = self.dataset()
        if policies := bound_readers.withholding(dataset.id, user):
            why = _("A policy binds you on this table, so there is no preview. You may propose it.")
            raise PolicyBound(why, policies)
        if not holds(user, Privilege.TABLE_READ_DATA, dataset):
            why = _("You may not read all of these rows, so the preview is shown once you propose.")
            raise Forbidden(why)

    def title(self) -> str:
        return _("Erase rows of {dataset}").format(dataset=self.dataset())

    def cost(self) -> int:
        dataset = Dataset.objects.filter(id=self.object)
        writes = dataset.values("transactions")[: costs.UNBOUNDED // costs.TABLE].count()
        return costs.of_rows(dataset) + costs.TABLE * writes

    def targets(self) -> list[Target]:
        return [Target.of("dataset", self.object)]

    def plan(self) -> Plan:
        dataset, tested = self.dataset(), self.tested_columns()
        moves = [str(each.decision) for each in Relocation.objects.filter(dataset=dataset)]
        still = no_move_under_way(moves, yes=_("Nothing is moving this table."))
        guards, holders = list[Guard](), list(_may_hold_copies(dataset))
        try:
            erasable_table(dataset)
            guards.append(Guard(name=ALLOWED, passed=True, detail=_("It does.")))
            with searched(dataset, self.where()) as traces:
                _refuse_masked(traces)
                preview, borrowers = _preview(traces, tested, holders), traces.borrowers()
        except (Refusal, StorageError) as error:
            if is_outage(error):
                raise
            unknown = Preview(summary=_("What would be erased is not known."), changes=holders)
            failed = Guard.failing(ERASABLE if guards else ALLOWED, _said(error))
            return Plan(guards=[*guards, failed, still], preview=unknown)
        erasable = Guard(name=ERASABLE, passed=True, detail=_("It has been searched."))
        unshared = Guard.clear_of(
            UNSHARED,
            borrowers,
            yes=_("No other table is known to reference a file that would be deleted."),
            no=_("These tables reference files that would be deleted"),
        )
        return Plan(guards=[*guards, erasable, unshared, still], preview=preview)

    def changed_since(self, decision: Decision, plan: Plan) -> list[str]:
        """Going stale would tell a bound proposer that a row which matches has come or gone."""
        is_bound = bound_readers.is_bound(decision.proposer, decision)
        return [] if is_bound else super().changed_since(decision, plan)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        self.tested_columns()
        try:
            return {**erase(self.dataset(), self.where(), decision, actor=actor), "verified": True}
        except (Refusal, StorageError) as error:
            if is_outage(error):
                raise
            raise Conflict(_said(error)) from None


def _refuse_masked(traces: Traces) -> None:
    """Refuses a filter that a mask would make miss, though the erasure would count as applied."""
    if names := list(masked_columns(traces)):
        why = _(
            "The values of {columns} are null or look masked, as in a copy that was made under a "
            "policy, and one that the filter names is not among them. Filter by a column that was "
            "not masked."
        )
        raise Conflict(why.format(columns=join(", ", names)))


def _said(error: Refusal | StorageError) -> str:
    """Tells an error without the value or the partition that it may quote."""
    if isinstance(error, BadValue):
        why = _("A value in the table does not fit column {column!r}.")
        return why.format(column=error.column)
    return without_partition_values(as_refusal(error).detail)


def _preview(traces: Traces, tested: list[str], holders: list[Change]) -> Preview:
    dataset, figures = traces.dataset, traces.figures
    summary = ngettext(
        "{n:,} current row of {dataset} will be erased, with every earlier version and every "
        "deleted row that matches. The filter tests {columns}. This cannot be undone.",
        "{n:,} current rows of {dataset} will be erased, with every earlier version and every "
        "deleted row that matches. The filter tests {columns}. This cannot be undone.",
        figures["rows"],
    ).format(dataset=dataset, columns=join(", ", tested) or _("nothing"))
    harms = [*_harms(traces)]
    if holders:
        harm = _("These datasets may hold copies, and need erasures of their own: {names}.")
        harms.append(harm.format(names=some_of([each.subject for each in holders])))
    advice = _("Check the number of rows. Nothing brings them back.")
    if not (traces.in_table or any(traces.in_postgres.values())):
        advice = _("No row matches. Check the filter: only files that are not read could hold one.")
    losses = {name: count for name, count in traces.by_ref.items() if name != MAIN and count}
    return Preview(
        summary=summary,
        changes=[*_changes(traces), *holders],
        harms=harms,
        figures=figures,
        recommendation="review",
        advice=advice,
        evidence={_("The number of current rows that match"): str(figures["rows"])}
        | {_("The rows erased from {ref}").format(ref=k): str(v) for k, v in losses.items()},
    )


def _changes(traces: Traces) -> Iterator[Change]:
    dataset, figures = traces.dataset, traces.figures
    places = {
        "postgres_rows": _("Rows in PostgreSQL: {n:,}."),
        "quarantined_rows": _("Quarantined rows: {n:,}."),
        "spare_files": _("Old metadata, former copies and unreferenced files: {n:,}."),
        "quarantined_files": _("Quarantined files: {n:,}."),
    }
    for name, count in traces.by_ref.items():
        note = _("Rows of {ref}, which gets a new snapshot: {n:,}.").format(ref=name, n=count)
        yield Change.to(dataset, "erase", note=note)
    for name, note in places.items():
        if figures[name]:
            yield Change.to(dataset, "erase", note=note.format(n=figures[name]))
    for snapshot in traces.in_table.snapshots:
        made_at = datetime.fromtimestamp(snapshot.timestamp_ms / 1000, UTC)
        note = _("Snapshot {id}, of {at:%Y-%m-%d %H:%M:%S} UTC.")
        yield Change.to(dataset, "expire", note=note.format(id=snapshot.snapshot_id, at=made_at))


def _harms(traces: Traces) -> Iterator[str]:
    if traces.table and (lost := len(traces.in_table.snapshots)):
        harm = _("Time travel and rollback lose {lost:,} of {snapshots}.")
        yield harm.format(
            lost=lost, snapshots=plural(len(traces.table.metadata.snapshots), "snapshot")
        )
    if traces.table:
        yield _("Writers wait meanwhile. An engine's query or write that is under way may fail.")


def _may_hold_copies(dataset: Dataset) -> Iterator[Change]:
    """The tables that were made from it, and the dropped ones that had its name."""
    tenant = Dataset.objects.filter(project__workspace=dataset.workspace_id).select_related("file")
    tenant = tenant.annotate(describable=Value(True))  # Every role may describe all of them.
    made = lineage.walk(dataset, tenant, lineage.made_from, range(1, lineage.MAX_DEPTH + 1))
    for each in (node.dataset for node in made.nodes):
        if each.kind != Dataset.Kind.VIEW:
            yield Change.to(each, "keep", note=_("It was made from this one, and may hold copies."))
    if made.truncated or made.deeper:
        note = _("Its lineage goes on past what is listed.")
        yield Change.to(dataset, "keep", note=note)
    namesakes = tenant.filter(name=dataset.name, status=Dataset.Status.DELETED).exclude(
        id=dataset.id
    )
    for each in namesakes.filter(Q(binding__isnull=False) | Q(has_rows())):
        yield Change.to(each, "keep", note=_("It had this name until it was dropped."))
