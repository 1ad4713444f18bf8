"""Walks provenance a level at a time: one query for each, however wide it is.

The walk stays in the object's own workspace, and stops at what the caller may not describe.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from uuid import UUID

from django.db.models import Exists, OuterRef, Q

from governance.access.privileges import describable_datasets
from governance.models import Dataset, DatasetQuerySet, Principal

DIRECTIONS = ("both", "upstream", "downstream")
DEFAULT_DEPTH = 3
MAX_DEPTH = 10
MAX_NODES = 500  # in each direction, the hidden ones included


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
class Reach:
    """What lies in one direction."""

    nodes: list[Node] = field(default_factory=list)
    hidden: int = 0
    deeper: bool = False  # more lies beyond the depth
    truncated: bool = False


@dataclass(frozen=True)
class Lineage:
    root: Dataset
    upstream: Reach
    downstream: Reach
    missing: int  # sources of which the index has no record at all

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
    """The caller has found `root` among what the actor may describe."""
    describable = Exists(describable_datasets(actor).filter(id=OuterRef("id")))
    tenant = Dataset.objects.filter(project__workspace=root.workspace_id)
    candidates = tenant.with_related().select_related("file").annotate(describable=describable)
    up, down, missing = Reach(), Reach(), 0
    if direction != "downstream":
        up = _walk(root, candidates, _sources_of, range(-1, -depth - 1, -1))
        named = {s for each in (root, *(n.dataset for n in up.nodes)) for s in _sources(each)}
        missing = len(named) - Dataset.objects.filter(id__in=named).count()
    if direction != "upstream":
        down = _walk(root, candidates, _made_from, range(1, depth + 1))
    return Lineage(root, up, down, missing)


def dependents(dataset: Dataset, *, actor: Principal) -> Reach:
    """The live objects that were made from it, directly or not."""
    reach = trace(dataset, direction="downstream", depth=MAX_DEPTH, actor=actor).downstream
    reach.nodes = [node for node in reach.nodes if not node.dropped]
    reach.truncated |= reach.deeper
    return reach


Step = Callable[[Collection[Dataset], DatasetQuerySet], list[Dataset]]


def _walk(root: Dataset, candidates: DatasetQuerySet, step: Step, levels: range) -> Reach:
    reach, seen, frontier = Reach(), {root.id}, [root]
    for level in levels:
        found = step(frontier, candidates.exclude(id__in=seen))
        room = MAX_NODES + 1 - len(seen)
        found, reach.truncated = found[:room], len(found) > room
        seen.update(each.id for each in found)
        frontier = [each for each in found if each.describable]  # type: ignore[attr-defined]
        reach.nodes += [Node(each, level) for each in frontier]
        hidden = set(found) - set(frontier)
        reach.hidden += sum(level < 0 or each.status != Dataset.Status.DELETED for each in hidden)
        if reach.truncated or not frontier:
            return reach
    reach.deeper = bool(step(frontier, candidates.exclude(id__in=seen)))
    return reach


def _sources_of(frontier: Collection[Dataset], candidates: DatasetQuerySet) -> list[Dataset]:
    return _first(candidates.filter(id__in={s for each in frontier for s in _sources(each)}))


def _made_from(frontier: Collection[Dataset], candidates: DatasetQuerySet) -> list[Dataset]:
    ids = {each.id for each in frontier}
    written = [spelt for each in ids for spelt in (str(each), str(each).upper(), each.hex)]
    naming = candidates.filter(
        Q(metadata__provenance__sourceDatasetIds__has_any_keys=written)
        | Q(file__metadata__provenance__sourceDatasetIds__has_any_keys=written)
    )
    # The satellite's counts only where the dataset has none.
    return [each for each in _first(naming) if ids.intersection(_sources(each))]


def _first(datasets: DatasetQuerySet) -> list[Dataset]:
    """With room for stale satellites, so that a level that is cut is seen to be."""
    return list(datasets.order_by("name", "id")[: 2 * MAX_NODES])


def _sources(dataset: Dataset) -> list[UUID]:
    return list(dict.fromkeys(provenance.sources)) if (provenance := dataset.provenance) else []
