"""Names a new Iceberg table as an attached application would, and records it where that looks."""

from typing import Any
from uuid import UUID

from django.db import connection
from psycopg.types.json import Jsonb

from governance.estate.attach.lookup import DatasetClues
from governance.estate.attach.mapping import Mapping
from governance.estate.attachment import current_mode
from governance.models import Binding, Dataset

# The views ignore a column that the application lacks.
_RECORD = """
    UPDATE datasets SET iceberg_namespace = %(namespace)s, iceberg_table = %(name)s,
        metadata = carbon.estate_put(metadata, %(path)s::text[], %(place)s::jsonb)
    WHERE id = %(dataset)s
"""


def name_for(dataset: Dataset, *, by_id: bool = False) -> tuple[str, ...] | None:
    """The levels and name by the mapping's first template. None where there is no template.

    `by_id` is for a name that may be held and never used, and so must be this dataset's alone.
    """
    template = next(iter(Mapping.attached().iceberg.names), None)
    if template is None or (by_id and "{id" not in template):
        return None
    schema, project = dataset.schema, dataset.project
    entry = DatasetClues(
        dataset.id,
        project.id,
        project.workspace_id,
        dataset.name,
        project.workspace.slug,
        schema.catalog.name if schema else None,
        schema.name if schema else None,
    )
    return entry.named_by(template)


def record(dataset_id: UUID) -> None:
    """Writes where the dataset's table now is to the application's own columns and metadata."""
    binding = Binding.objects.filter(dataset=dataset_id).first() if current_mode() else None
    if binding is None:
        return
    how, namespace = Mapping.attached().iceberg, ".".join(binding.namespace)
    places = {
        "name": str(binding),
        "object": {"namespace": namespace, "table": binding.name},
        "uuid": str(binding.table_uuid),
        "location": binding.location,
    }
    place = Jsonb(places[how.form]) if how.path else None
    params: dict[str, Any] = {"namespace": namespace, "name": binding.name, "place": place}
    with connection.cursor() as cursor:
        cursor.execute(_RECORD, params | {"dataset": dataset_id, "path": how.path})
