"""Records where a table's values came from, as far as a `hash` mask needs to know.

Whoever chose values is not shown their hashes, and hashes that a query saved are not hashed again.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from uuid import UUID

from django.db.models import QuerySet

from governance.access.policies import policies_on
from governance.access.restrictions import rules_on
from governance.datasets.tracked_columns import track_columns
from governance.models import Dataset, Principal, SavedColumn, Writer
from governance.refusals import PolicyBound
from storage.messages import _
from storage.prepared import fetch_row

_HAS_SAVED = """EXISTS (
    SELECT FROM governance_savedcolumn s JOIN governance_trackedcolumn c ON c.id = s.column_id
    WHERE c.dataset_id = %(dataset)s AND s.is_intact
)"""
# Whether `admit_write` would do anything. Asked within another query, it saves a commit one.
NEEDS_ADMITTING = f"""{_HAS_SAVED} OR NOT EXISTS (
    SELECT FROM governance_writer WHERE dataset_id = %(dataset)s AND principal_id = %(actor)s
)"""
_RECORD = f"""
    WITH recorded AS (
        INSERT INTO governance_writer (dataset_id, principal_id) VALUES (%(dataset)s, %(actor)s)
        ON CONFLICT DO NOTHING
    )
    SELECT WHERE {_HAS_SAVED}
"""


@dataclass(frozen=True)
class Saved:
    """What a column that comes from hashes holds. See `SavedColumn`."""

    is_intact: bool = False
    chosen_by: Set[UUID] = frozenset()


def admit_write(dataset_id: UUID, *, adds_rows: bool, actor: Principal) -> None:
    """Records the writer, and keeps new rows from passing for saved hashes. Hold the lock."""
    has_saved = fetch_row(_RECORD, {"dataset": dataset_id, "actor": actor.id}) is not None
    if not (has_saved and adds_rows):
        return
    dataset, saved = Dataset.objects.get(id=dataset_id), _saved_in([dataset_id])
    intact = saved.filter(is_intact=True, column__dropped=False)
    names = set(intact.values_list("column__name", flat=True))
    for rule in rules_on(dataset, policies_on(dataset_id)):
        if masked := sorted(names & rule.masks.keys()):
            why = _(
                "{dataset} holds saved hashes in {columns}, so it takes no new rows: their values "
                "would be shown unmasked. Save the rows as a new table."
            )
            why = why.format(dataset=dataset, columns=", ".join(masked))
            raise PolicyBound(why, [rule.policy.name])
    # At once, since the write may land though this transaction does not.
    saved.using("journal").update(is_intact=False)


def writers_of(dataset_ids: Iterable[UUID]) -> set[UUID]:
    return set(Writer.objects.filter(dataset__in=dataset_ids).values_list("principal", flat=True))


def inherit_writers(dataset_id: UUID, sources: Iterable[UUID]) -> None:
    rows = (Writer(dataset_id=dataset_id, principal_id=each) for each in writers_of(sources))
    Writer.objects.bulk_create(rows, ignore_conflicts=True)


def saved_columns(datasets: Iterable[Dataset]) -> dict[tuple[UUID, str], Saved]:
    """Lists the present ones, by their dataset's id and their name."""
    saved = _saved_in([each.id for each in datasets]).filter(column__dropped=False)
    found = saved.values_list("column__dataset", "column__name", "is_intact", "chosen_by")
    return {(id_, name): Saved(is_intact, {*by}) for id_, name, is_intact, by in found}


def mark_saved(dataset_id: UUID, columns: Mapping[str, Saved]) -> None:
    """Makes these its saved columns. The caller holds its lock."""
    _saved_in([dataset_id]).delete()
    if columns:
        dataset = Dataset.objects.with_related().with_seal().get(id=dataset_id)
        SavedColumn.objects.bulk_create(
            SavedColumn(
                column=column,
                is_intact=columns[name].is_intact,
                chosen_by=[*columns[name].chosen_by],
            )
            for name, column in track_columns(dataset, columns).items()
        )


def carry_origins(former: Dataset, successor: Dataset) -> None:
    """For files that another dataset takes. Anybody may have written to them meanwhile."""
    inherit_writers(successor.id, [former.id])
    _saved_in([former.id]).update(is_intact=False)


def _saved_in(dataset_ids: Iterable[UUID]) -> QuerySet[SavedColumn]:
    return SavedColumn.objects.filter(column__dataset__in=dataset_ids)
