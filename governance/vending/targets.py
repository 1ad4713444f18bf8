"""What access is asked to."""

from dataclasses import dataclass
from typing import Self
from uuid import UUID

from governance.models import Dataset


@dataclass(frozen=True, slots=True)
class Target:
    """A staged table has no dataset yet."""

    workspace_id: UUID
    location: str
    dataset_id: UUID | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Of a dataset loaded `placed`. The location is empty if it has no bytes in the bucket."""
        location = dataset.binding.location if hasattr(dataset, "binding") else ""
        return cls(dataset.workspace_id, location, dataset.id)
