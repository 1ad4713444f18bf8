"""Previews the rows and values that a decision would lose, and holds it to what was approved."""

from contextlib import suppress

from governance.datasets.commits import table_of
from governance.decisions import progress
from governance.decisions.plan import Preview, some_of
from governance.door.mirror.copy_to_iceberg import Loss, SyncStopped, loss_from_copy
from governance.door.mirror.sync import sync_now
from governance.estate import rows
from governance.models import Dataset, Decision
from governance.refusals import GuardFailed
from storage.errors import BadValue, NotFound
from storage.messages import _, clause, join


def with_iceberg_losses(preview: Preview, datasets: list[Dataset]) -> Preview:
    """Warns of the rows that are lost if these datasets are copied over their Iceberg tables."""
    losses = {dataset: loss for dataset in progress.counted(datasets) if (loss := _loss(dataset))}
    if not losses:
        return preview
    harm = _("{dataset} loses {loss}, which PostgreSQL lacks or holds differently.")
    counts = [loss.rows for loss in losses.values() if loss.rows is not None]
    return preview.warning_of(
        [harm.format(dataset=dataset, loss=loss) for dataset, loss in losses.items()],
        figures={"only_in_iceberg": sum(counts)} if len(counts) == len(losses) else {},
        evidence={_evidence_name(dataset): str(loss) for dataset, loss in losses.items()},
        advice=_(
            "Those rows exist nowhere else. Approve only if they were deleted or changed in "
            "PostgreSQL on purpose. If the application writes this table directly, it is a native "
            "whose seal Carbon does not recognise: correct the mapping."
        ),
    )


def approved_loss(decision: Decision, dataset: Dataset) -> str | None:
    """The rows of this dataset's table whose removal the owner approved."""
    approved: str | None = decision.preview["evidence"].get(_evidence_name(dataset))
    return approved


def require_approved(decision: Decision, dataset: Dataset) -> None:
    """Refuses to go on if its table holds rows of its own that the owner was not shown."""
    if (loss := _loss(dataset)) and str(loss) != approved_loss(decision, dataset):
        why = _("{dataset} would now lose {loss}. Nothing was removed. Propose anew.")
        raise GuardFailed(why.format(dataset=dataset, loss=loss))


def copy_each(datasets: list[Dataset], decision: Decision, *, recopy: bool = False) -> None:
    """Syncs them, removing only what the owner approved. If any stops, the decision fails."""
    stopped: list[str] = []
    for done, dataset in enumerate(datasets):
        progress.report(decision, done, len(datasets), may_stop=not stopped)
        try:
            sync_now(dataset, recopy=recopy, approved=approved_loss(decision, dataset))
        except SyncStopped as stop:
            stopped.append(join(": ", [dataset, clause(stop)]))
    if stopped:
        why = _("The copy to Iceberg failed. {stopped}.")
        raise GuardFailed(why.format(stopped=some_of(stopped)))


def left_behind(dataset: Dataset) -> tuple[int, list[str]]:
    """How many PostgreSQL rows have keys for which Iceberg has no column, and those keys."""
    columns = [column.get("name") for column in (dataset.shape or {}).get("columns", ())]
    if hasattr(dataset, "binding") and not (dataset.native and columns):
        with suppress(NotFound):
            columns += table_of(dataset).shape.names
    return rows.extra_keys(dataset.id, columns)


def some_keys(keys: list[str]) -> str:
    return some_of([f"{key!r:.60}" for key in keys])


def _loss(dataset: Dataset) -> Loss | None:
    if dataset.native or not hasattr(dataset, "binding"):
        return None
    # The sync stops at either, and with no count approved it can remove nothing.
    with suppress(BadValue, NotFound):
        return loss_from_copy(dataset, table_of(dataset))
    return None


def _evidence_name(dataset: Dataset) -> str:
    return _("What {dataset} holds only in Iceberg").format(dataset=dataset.handle)
