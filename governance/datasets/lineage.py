"""Works out the tier and provenance that a new object inherits, and traces lineage both ways.

A trace makes one query for each level. It stays in the object's own workspace, and stops at what
the caller may not describe.
"""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self
from uuid import UUID

from django.db.models import Exists, JSONField, OuterRef, Q
from django.db.models.expressions import RawSQL

from governance.access.privileges import describable_datasets, visible_datasets
from governance.models import Dataset, DatasetQuerySet, Principal, Provenance, Tier
from governance.refusals import Invalid
from storage.messages import _

DERIVING_PRODUCERS = frozenset({"checkpoint", "split", "join", "transform"})
DIRECTIONS = ("both", "upstream", "downstream")
DEFAULT_DEPTH = 3
MAX_DEPTH = 10
MAX_NODES = 500  # in each direction, the hidden ones included


@dataclass(frozen=True)
class SourceDataset:
    id: UUID
    name: str
    tier: str | None
    upstream: tuple[UUID, ...] = ()

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        upstream = dataset.provenance.upstream if dataset.provenance else ()
        return cls(dataset.id, dataset.name, dataset.tier, upstream)


def tier_of_name(name: str) -> Tier | None:
    return next((tier for tier in Tier if name.lower().startswith(f"{tier}_")), None)


def tier_for(name: str, explicit: str | None, sources: Iterable[SourceDataset]) -> str | None:
    inherited = {source.tier or tier_of_name(source.name) for source in sources}
    lowest = next((tier for tier in Tier if tier in inherited), None)
    return explicit or lowest or tier_of_name(name)


def provenance_for(producer: str, sources: Sequence[SourceDataset]) -> Provenance:
    if producer in DERIVING_PRODUCERS and not sources:
        why = _("The output of a {producer} must name its sources.")
        raise Invalid(why.format(producer=producer), field="provenance")
    direct = tuple(dict.fromkeys(source.id for source in sources))
    above = (ancestor for source in sources for ancestor in source.upstream)
    return Provenance(producer, direct, tuple(dict.fromkeys((*direct, *above))))


def record_provenance(dataset: Dataset, producer: str, sources: Sequence[Dataset] | None) -> None:
    """Rewrites it for a dataset that has been made again. None says that they are not known."""
    recorded = {}
    if sources is not None:
        recorded = provenance_for(producer, list(map(SourceDataset.of, sources))).as_metadata()
    # Other writers own the rest of this JSON.
    merged = RawSQL("(metadata - 'provenance') || %s::jsonb", [json.dumps(recorded)], JSONField())
    Dataset.objects.filter(id=dataset.id).update(metadata=merged)


def nameable_ancestors(
    datasets: Iterable[Dataset], *, actor: Principal
) -> dict[UUID, dict[UUID, Dataset]]:
    """Finds each dataset's ancestors in its own workspace that the actor may describe.

    The gate allows no other workspace, but an application may have written anything.
    """
    recorded = {
        dataset: (*provenance.sources, *provenance.upstream)
        for dataset in datasets
        if (provenance := dataset.provenance)
    }
    visible = visible_datasets(actor).select_related("project")
    found = visible.in_bulk({each for ids in recorded.values() for each in ids})
    return {
        dataset.id: {
            each: found[each]
            for each in ids
            if each in found and found[each].workspace_id == dataset.workspace_id
        }
        for dataset, ids in recorded.items()
    }


@dataclass(frozen=True)
class Node:
    dataset: Dataset
    level: int  # by the shortest way: below zero upstream, above it downstream

    @property
    def dropped(self) -> bool:
        return self.dataset.status == Dataset.Status.DELETED

    @property
    def distance(self) -> int:
        return abs(self.level)


@dataclass
class Relatives:
    """The objects that lie in one direction."""

    nodes: list[Node] = field(default_factory=list)
    hidden: int = 0
    deeper: bool = False  # more lies beyond the depth
    truncated: bool = False


@dataclass(frozen=True)
class Lineage:
    root: Dataset
    upstream: Relatives
    downstream: Relatives
    missing: int  # sources of which the database has no record

    @property
    def nodes(self) -> list[Node]:
        """Farthest upstream first. One on a cycle is listed once, as upstream."""
        found = [*self.downstream.nodes, *self.upstream.nodes, Node(self.root, 0)]
        once = {node.dataset.id: node for node in found}.values()
        return sorted(once, key=lambda node: (node.level, node.dataset.name, node.dataset.id))

    @property
    def edges(self) -> list[tuple[UUID, UUID]]:
        """From each source to what was made from it."""
        shown = {node.dataset.id: node.dataset for node in self.nodes}
        return [(s, made) for made, each in shown.items() for s in _sources(each) if s in shown]


def trace(
    root: Dataset, *, direction: str = "both", depth: int = DEFAULT_DEPTH, actor: Principal
) -> Lineage:
    """Finds the sources and products of `root`, which the actor may describe."""
    candidates = in_tenant(root, actor)
    up, down, missing = Relatives(), Relatives(), 0
    if direction != "downstream":
        up = walk(root, candidates, _sources_of, range(-1, -depth - 1, -1))
        named = {s for each in (root, *(n.dataset for n in up.nodes)) for s in _sources(each)}
        missing = len(named) - Dataset.objects.filter(id__in=named).count()
    if direction != "upstream":
        down = walk(root, candidates, made_from, range(1, depth + 1))
    return Lineage(root, up, down, missing)


def in_tenant(root: Dataset, actor: Principal) -> DatasetQuerySet:
    """The datasets that a walk from `root` can meet, each marked as `describable` or not."""
    describable = Exists(describable_datasets(actor).filter(id=OuterRef("id")))
    tenant = Dataset.objects.filter(project__workspace=root.workspace_id)
    return tenant.with_related().select_related("file").annotate(describable=describable)


Step = Callable[[Collection[Dataset], DatasetQuerySet], list[Dataset]]


def walk(root: Dataset, candidates: DatasetQuerySet, step: Step, levels: range) -> Relatives:
    relatives, seen, frontier = Relatives(), {root.id}, [root]
    for level in levels:
        found = step(frontier, candidates.exclude(id__in=seen))
        room = MAX_NODES + 1 - len(seen)
        found, relatives.truncated = found[:room], len(found) > room
        seen.update(each.id for each in found)
        frontier = [each for each in found if each.describable]  # type: ignore[attr-defined]
        relatives.nodes += [Node(each, level) for each in frontier]
        hidden = set(found) - set(frontier)
        relatives.hidden += sum(level < 0 or d.status != Dataset.Status.DELETED for d in hidden)
        if relatives.truncated or not frontier:
            return relatives
    relatives.deeper = bool(step(frontier, candidates.exclude(id__in=seen)))
    return relatives


def _sources_of(frontier: Collection[Dataset], candidates: DatasetQuerySet) -> list[Dataset]:
    return _first(candidates.filter(id__in={s for each in frontier for s in _sources(each)}))


def made_from(frontier: Collection[Dataset], candidates: DatasetQuerySet) -> list[Dataset]:
    ids = {each.id for each in frontier}
    written = [spelt for each in ids for spelt in (str(each), str(each).upper(), each.hex)]
    naming = candidates.filter(
        Q(metadata__provenance__sourceDatasetIds__has_any_keys=written)
        | Q(file__metadata__provenance__sourceDatasetIds__has_any_keys=written)
    )
    # The satellite's counts only where the dataset has none.
    return [each for each in _first(naming) if ids.intersection(_sources(each))]


def _first(datasets: DatasetQuerySet) -> list[Dataset]:
    """Loads one level, with room for stale satellites, so that a cut can still be detected."""
    return list(datasets.order_by("name", "id")[: 2 * MAX_NODES])


def _sources(dataset: Dataset) -> list[UUID]:
    return list(dict.fromkeys(provenance.sources)) if (provenance := dataset.provenance) else []
