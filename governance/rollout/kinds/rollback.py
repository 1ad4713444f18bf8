"""The decision that takes a table back to one of its snapshots."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Self
from uuid import UUID

from pydantic import BeforeValidator, Field

from governance import locks
from governance.access import audit
from governance.access.policies import policies_on, refuse_if_bound
from governance.census.table_files import LostFiles, TableFiles
from governance.datasets.commits import EngineChange, alter_table, commit_changes, table_of
from governance.decisions import costs
from governance.decisions.kind import Choices, Kind, parse
from governance.decisions.plan import Change, Guard, Plan, Preview, differences, some_of
from governance.decisions.staleness import stale_for
from governance.decisions.undo import require_unchanged
from governance.door.changes import RowChanges, count_changes
from governance.door.mirror import sync
from governance.door.mirror.copy_to_iceberg import SYNCED, Loss
from governance.door.time_travel import find_snapshot, native_table
from governance.models import Dataset, Decision, Principal
from governance.refusals import Conflict, Invalid, NoHistory, Refusal, SnapshotNotFound, is_outage
from governance.rollout.kinds.base import OnDataset, lock_both_sides, tables
from storage.catalog import Json
from storage.errors import StorageError
from storage.messages import _, clause
from storage.rows.shape import current_schema
from storage.tables.changes import column_changes, unshared_parts
from storage.tables.history import History
from storage.tables.referenced_files import canonical
from storage.tables.rollback import layout_columns_lost, misfit_columns, rolling_back
from storage.tables.table import IcebergTable

LAST_CHANGE, ITS_SCHEMA = _("The last snapshot that changed its rows"), _("Its Iceberg schema")
WHOLE = _("The snapshot is whole")

SnapshotId = Annotated[
    str,
    Field(pattern=r"^-?(0|[1-9][0-9]{0,18})$", description=_("Its id, from the History tab.")),
    BeforeValidator(lambda given: str(given) if type(given) is int else given),
]


class Rollback(OnDataset, frozen=True):
    __doc__ = _("Makes an earlier snapshot of a native its current one. No file is deleted.")
    kind = "rollback"
    label = _("Roll a table back")
    may_be_a_step = False
    counts_rows = True
    row_guards = (WHOLE,)  # A file's path may hold its partition's values.

    snapshot: SnapshotId
    schema_id: int | None = Field(
        default=None,
        description=_("An Iceberg schema to go back to as well. Without it, today's columns stay."),
        exclude_if=lambda given: given is None,
    )

    @classmethod
    def choices(cls) -> Choices:
        return {"object": tables().natives()}

    @classmethod
    def of_copy(cls, copy: Decision, dataset: Dataset) -> Self | None:
        """The undo of a decision that copied PostgreSQL over rows that only Iceberg held."""
        if (snapshot := _copied_over(copy)) is None:
            return None
        # A mirror's later writes are in PostgreSQL too, but a native's are not.
        table = table_of(dataset)
        last = History(table.loaded).snapshots.get(int(table.last_change(table.snapshot_id)), {})
        if dataset.native and SYNCED not in last.get("summary", {}):
            why = _("It can no longer be undone. {dataset} has been written since, as a native.")
            raise Conflict(why.format(dataset=dataset))
        return cls(object=dataset.id, snapshot=str(snapshot))

    def title(self) -> str:
        title = _("Roll {dataset} back to snapshot {snapshot}")
        return title.format(dataset=self.dataset(), snapshot=self.snapshot)

    def check_previewer(self, user: Principal) -> None:
        refuse_if_bound(user, self.dataset(), _("count the rows of its snapshots"))

    def cost(self) -> int:
        """Asks the table, since the snapshot may hold far more rows than the dataset does now."""
        then = 0
        with suppress(Refusal, StorageError, KeyError, ValueError):
            snapshot = History(table_of(self.dataset()).loaded).snapshots[int(self.snapshot)]
            summary = snapshot.get("summary", {})
            size = int(summary.get("total-files-size", 0)) // costs.ROW_BYTES
            then = max(int(summary.get("total-records", costs.UNBOUNDED)), size)
        return super().cost() + then

    def lock(self) -> None:
        """Lets writers go on while the rows are counted. `apply` checks the evidence again."""

    def plan(self) -> Plan:
        move = self._move(self.dataset())
        return Plan(guards=list(move.guards()), preview=move.preview())

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        locks.transaction_lock(locks.Lock.SYNC, self.object)
        try:
            move = self._move(dataset := lock_both_sides(self.object))
        except Invalid as gone:
            raise stale_for([clause(gone.detail)]) from None
        if changed := differences(decision.preview["evidence"], move.evidence()):
            raise stale_for(changed)
        before = None if move.table.snapshot_id is None else str(move.table.snapshot_id)
        detail = {"snapshot": self.snapshot, "was": before, "decision": decision.id}
        audit.record("snapshot-restored", dataset, actor=actor, **detail)
        change = rolling_back(move.table, move.snapshot_id, self.schema_id)
        if dataset.native:
            as_an_engines = EngineChange(dataset, change.requirements, change.updates)
            commit_changes([as_an_engines], effect_id=decision.id, actor=actor)
        else:
            sync.withdraw_copy(dataset, _("Its table was rolled back to before this copy."))
            alter_table(dataset, change, actor=actor)
        after = move.table.last_change(move.snapshot_id)
        return {"before": before, "after": after, "schema_before": _id_of(move.today)}

    def inverse(self, decision: Decision) -> Kind | None:
        dataset, outcome = self.dataset(), decision.outcome
        if outcome["before"] is None:
            return None
        table = table_of(dataset)
        require_unchanged(
            LAST_CHANGE, left=outcome["after"], now=table.last_change(table.snapshot_id)
        )
        if not dataset.native:
            return parse("recopy-mirror", {"object": self.object})
        schema_id = None
        if self.schema_id is not None:
            today = _id_of(current_schema(table.loaded.metadata))
            require_unchanged(ITS_SCHEMA, left=self.schema_id, now=today)
            schema_id = outcome["schema_before"]
        return Rollback(object=self.object, snapshot=outcome["before"], schema_id=schema_id)

    def _move(self, dataset: Dataset) -> "_Move":
        try:
            is_undo = not dataset.native and self._was_copied_over()
            table = table_of(dataset) if is_undo else native_table(dataset)
            history = History(table.loaded)
            snapshot_id = find_snapshot(dataset, history, int(self.snapshot))
        except NoHistory as refusal:
            raise Invalid(refusal.detail, field="params.object") from None
        except SnapshotNotFound as refusal:
            raise Invalid(refusal.detail, field="params.snapshot") from None
        today = current_schema(table.loaded.metadata)
        if self.schema_id is not None and self.schema_id not in history.schemas:
            why = _("The table has no schema {schema}.").format(schema=self.schema_id)
            raise Invalid(why, field="params.schema_id")
        schema = today if self.schema_id is None else history.schemas[self.schema_id]
        return _Move(dataset, table, history, snapshot_id, today, schema)

    def _was_copied_over(self) -> bool:
        naming = Decision.objects.filter(preview__evidence__icontains=self.snapshot)
        ended = naming.filter(state__in=(Decision.State.APPLIED, Decision.State.FAILED))
        return int(self.snapshot) in map(_copied_over, ended)


def pinned_snapshots(dataset_id: UUID) -> set[int]:
    """The targets of the rollbacks that are still open, which must not expire."""
    open_ = Decision.objects.filter(kind=Rollback.kind, state__in=Decision.OPEN)
    own = open_.filter(params__object=str(dataset_id))
    return {int(params["snapshot"]) for params in own.values_list("params", flat=True)}


def _copied_over(decision: Decision) -> int | None:
    losses = map(Loss.snapshot_in, decision.preview["evidence"].values())
    return next(filter(None, losses), None)


def _id_of(schema: Json) -> int:
    return int(schema.get("schema-id", 0))


@dataclass(frozen=True)
class _Move:
    """A rollback of the table as it was just loaded. `schema` is the one that it will have."""

    dataset: Dataset
    table: IcebergTable
    history: History
    snapshot_id: int
    today: Json
    schema: Json

    def evidence(self) -> dict[str, str]:
        """Leaves compactions out. An erasure gives the snapshot other files, or removes it."""
        files = self.history.snapshots[self.snapshot_id].get("manifest-list", "")
        return {
            _("Where its rows live"): "iceberg" if self.dataset.native else "postgres",
            LAST_CHANGE: self.table.last_change(self.table.snapshot_id),
            ITS_SCHEMA: str(_id_of(self.today)),
            _("The snapshot's manifest list"): files.rpartition("/")[2],
        }

    def guards(self) -> Iterator[Guard]:
        yield Guard.that(
            _("It changes the table"),
            self.snapshot_id != self.table.snapshot_id or self.schema != self.today,
            yes=_("The table is not as it was then."),
            no=_("That is its current snapshot already."),
        )
        files = TableFiles.of(self.history.table_at(self.snapshot_id), current_only=True)
        del files.named[canonical(self.table.loaded.metadata_location)]  # Commits may delete it.
        yield Guard.clear_of(
            WHOLE,
            LostFiles.of(files).examples,
            yes=_("All of its files are in the bucket."),
            no=_("Its readers cannot get these files"),
        )
        yield self._rows_fit()
        if self.schema != self.today:
            yield Guard.clear_of(
                _("The layout keeps its columns"),
                layout_columns_lost(self.table.loaded.metadata, self.schema),
                yes=_("The schema has every column that the table is partitioned or sorted by."),
                no=_("The table is partitioned or sorted by these, which that schema lacks"),
            )

    def _rows_fit(self) -> Guard:
        name, written = _("The rows fit the columns"), self.history.schema_of(self.snapshot_id)
        if misfits := misfit_columns(written, self.schema):
            why = _("The snapshot's rows do not fit {columns}.").format(columns=some_of(misfits))
            return Guard.failing(name, why + " " + self._to_restore_columns())
        return Guard(name=name, passed=True, detail=_("They can be read with these columns."))

    def _to_restore_columns(self) -> str:
        own = _id_of(self.history.schema_of(self.snapshot_id))
        return _("To go back to its columns too, give schema_id {schema}.").format(schema=own)

    def preview(self) -> Preview:
        rows, harms, figures = self._row_changes(), [], {}
        if rows is None:
            summary = _("The rows cannot be compared, so what is lost and regained is unknown.")
            harms.append(_("Every write since that snapshot is taken back."))
        else:
            figures = {"rows_lost": rows.removed, "rows_regained": rows.added}
            figures["rows_changed_back"] = rows.changed
            summary = _("Rows lost: {lost:,}. Regained: {regained:,}. Changed back: {changed:,}.")
            summary = summary.format(lost=rows.removed, regained=rows.added, changed=rows.changed)
            if lost := rows.removed + rows.changed:
                harm = _("Of today's rows, {n:,} will be only in the history, until it expires.")
                harms.append(harm.format(n=lost))
        harms += self._other_harms()
        was = _("none") if self.table.snapshot_id is None else str(self.table.snapshot_id)
        move = Change.to(self.dataset, "rollback", before=was, after=str(self.snapshot_id))
        advice = _("Compare the two snapshots on the dataset's History tab.")
        return Preview(
            summary=summary,
            changes=[move, *self._column_changes()],
            harms=harms,
            figures=figures,
            recommendation="review" if harms else "approve",
            advice=advice if harms and self.dataset.native else "",
            evidence=self.evidence(),
        )

    def _row_changes(self) -> RowChanges | None:
        """None where the files cannot be read, which is one reason to roll back."""
        try:
            schemas = self.today, self.schema
            parts = unshared_parts(self.history, self.table.snapshot_id, self.snapshot_id, schemas)
            return count_changes(self.dataset, self.table, parts)
        except StorageError as error:
            if is_outage(error):
                raise
            return None

    def _column_changes(self) -> Iterator[Change]:
        for each in column_changes(self.today, self.schema):
            before, after = each.before or _("none"), each.after or _("none")
            yield Change.to(self.dataset, "redefine", before=before, after=after)

    def _other_harms(self) -> Iterator[str]:
        since = column_changes(self.history.schema_of(self.snapshot_id), self.schema)
        if dropped := [each.before for each in since if each.action == "drop"]:
            harm = _("These columns of the snapshot do not come back: {columns}.")
            yield harm.format(columns=some_of(dropped)) + " " + self._to_restore_columns()
        changes = column_changes(self.today, self.schema)
        back = [each.after for each in changes if each.action == "add"]
        if back and policies_on(self.dataset.id).exists():
            harm = _(
                "Policies cover this table. See that they suit the returning columns: {columns}."
            )
            yield harm.format(columns=some_of(back))
        if gone := [each.before for each in changes if each.before]:
            harm = _("Views and readers that use these columns may break: {columns}.")
            yield harm.format(columns=some_of(gone))
        if not self.dataset.native:
            yield _("The table will differ from PostgreSQL again, and its syncs will stop.")
