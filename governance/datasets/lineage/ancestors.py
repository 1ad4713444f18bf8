"""Which of the objects in a provenance may be named to its reader."""

from collections.abc import Iterable
from uuid import UUID

from governance.access.privileges import visible_datasets
from governance.models import Dataset, Principal


def nameable_ancestors(
    datasets: Iterable[Dataset], *, actor: Principal
) -> dict[UUID, dict[UUID, Dataset]]:
    """By dataset: those in its own workspace that the reader may describe. The gate allows no
    others, but an application may have written anything. For datasets loaded `placed`."""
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
