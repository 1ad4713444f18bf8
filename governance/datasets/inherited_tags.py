"""Passes tags on with the data: to a derived table, and to a dataset that takes another's files."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from uuid import UUID

from django.db.models import TextField
from django.db.models.functions import Cast

from governance.datasets.columns import declared_names
from governance.datasets.hashed_values import carry_origins
from governance.datasets.policies import carry_policies
from governance.datasets.tags import add_tags, tags_reaching
from governance.datasets.tracked_columns import track_columns, tracked_in
from governance.models import AuditRecord, Dataset, Description, Principal, Schema, Tag


@dataclass(frozen=True)
class NewTags:
    """Tags for a dataset, and for those of these columns that it has."""

    whole: Set[str] = frozenset()
    columns: Mapping[str, Set[str]] = field(default_factory=dict)

    def put_on(self, dataset_id: UUID, *, actor: Principal) -> None:
        """Adds them. The caller is creating the dataset, or holds its lock."""
        if not (self.whole or any(self.columns.values())):
            return
        dataset = Dataset.objects.with_related().with_seal().get(id=dataset_id)
        add_tags(dataset, self.whole, actor=actor)
        tagged = [name for name in declared_names(dataset) if self.columns.get(name)]
        for name, column in track_columns(dataset, tagged).items():
            add_tags(dataset, self.columns[name], column, actor=actor)


def column_tags(datasets: Iterable[Dataset]) -> dict[tuple[UUID, str], set[str]]:
    """Names the tags of their present columns, by the dataset's id and the column's name."""
    tags = Tag.objects.filter(scope_id__in=[each.id for each in datasets], column__dropped=False)
    found = defaultdict[tuple[UUID, str], set[str]](set)
    for dataset_id, column, name in tags.values_list("scope_id", "column__name", "name"):
        found[dataset_id, column].add(name)
    return dict(found)


def tags_by_column_name(sources: Iterable[Dataset], names: Iterable[str]) -> NewTags:
    """Gives a table its sources' tags, and each column those of their columns of that name."""
    read, by_name = through_views(sources), defaultdict[str, set[str]](set)
    for (__, column), tags in column_tags(read).items():
        by_name[column.casefold()] |= tags
    whole = {tag for each in read for tag in tags_reaching(each)}
    return NewTags(whole, {name: by_name[name.casefold()] for name in names})


def through_views(datasets: Iterable[Dataset]) -> set[Dataset]:
    found, frontier = set[Dataset](), set(datasets)
    while frontier:
        found |= frontier
        views = [each.provenance for each in frontier if each.kind == Dataset.Kind.VIEW]
        ids = [source for view in views if view for source in view.sources]
        tenants = {each.workspace_id for each in frontier}
        read = Dataset.objects.with_related().filter(id__in=ids, project__workspace__in=tenants)
        frontier = set(read) - found
    return found


def carry_over(former: Dataset, successor: Dataset) -> None:
    """Gives a dataset the description, tags and policies of the one whose table it takes."""
    _copy(tags_reaching(former), [successor.id], successor.workspace_id)
    carry_origins(former, successor)
    tracked_in(former).update(dataset_id=successor.id)
    Tag.objects.filter(scope_id=former.id, column__isnull=False).update(scope_id=successor.id)
    Description.objects.filter(scope_id=former.id).update(scope_id=successor.id)
    carry_policies(former, successor)


def disowned_at(location: str, successor: Dataset) -> Dataset | None:
    """Finds the tenant's dataset that last had the table there, until its adoption was undone."""
    deleted = Dataset.objects.with_related().filter(
        status=Dataset.Status.DELETED, project__workspace=successor.workspace_id
    )
    ids = deleted.values_list(Cast("id", TextField()))
    records = AuditRecord.objects.filter(subject_id__in=ids, action="disowned")
    latest = records.filter(detail__location=location).order_by("-at").first()
    return deleted.get(id=latest.subject_id) if latest else None


def leave_tags_to_datasets(schema: Schema) -> None:
    """Moves a schema's tags, as it is dropped, to its dropped datasets, which may come back."""
    ids = schema.datasets.values_list("id", flat=True)
    _copy(tags_reaching(schema), ids, schema.catalog.workspace_id)
    Tag.objects.filter(scope_id=schema.id).delete()


def _copy(names: Set[str], dataset_ids: Iterable[UUID], workspace_id: UUID) -> None:
    tags = (
        Tag(name=name, scope_id=each, workspace_id=workspace_id)
        for each in dataset_ids
        for name in names
    )
    Tag.objects.bulk_create(tags, batch_size=1000, ignore_conflicts=True)
