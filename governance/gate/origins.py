"""Where the Iceberg table of a birth comes from."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar
from uuid import UUID

from governance.datasets.warehouses import warehouse_for_birth
from governance.gate.new_tables import new_table
from governance.models import Dataset, Principal
from storage.catalog import Json, LoadedTable
from storage.catalog.metadata.json_input import JsonObject as Fields


class Origin(ABC):
    # An approved decision brings it, which takes the place of the CREATE privilege.
    decided: ClassVar[bool] = False

    def lock(self, workspace_id: UUID) -> None:  # noqa: B027
        """Takes any lock that comes before the lock on the new object's name."""

    @abstractmethod
    def table(
        self, dataset: Dataset, defaults: dict[str, str], *, actor: Principal
    ) -> AbstractContextManager[LoadedTable]:
        """Yields the table inside a transaction, which must save its binding.

        `defaults` are the properties that it must have unless it states its own.
        """


@dataclass(frozen=True)
class Defined(Origin):
    """A new, empty table, from the spec's `CreateTableRequest`."""

    request: Json

    def table(
        self, dataset: Dataset, defaults: dict[str, str], *, actor: Principal
    ) -> AbstractContextManager[LoadedTable]:
        warehouse = warehouse_for_birth(dataset.project.workspace)
        return new_table(dataset, warehouse, self.declaring(defaults))

    def declaring(self, defaults: dict[str, str]) -> Json:
        request = Fields(self.request, "request")
        own = request.text_map("properties") if "properties" in request else {}
        return self.request | {"properties": defaults | own}
