"""Names a new Iceberg table as an attached application would, and records it where that looks."""

from uuid import UUID

from psycopg.types.json import Jsonb

from governance.estate.attach.lookup import DatasetClues
from governance.estate.attach.mapping import Mapping
from governance.estate.attachment import current_mode
from governance.estate.raw_sql import execute
from governance.models import Binding, Dataset

# The views ignore a column that the application lacks.
_RECORD = """
    UPDATE datasets SET iceberg_namespace = %(namespace)s, iceberg_table = %(name)s,
        metadata = carbon.estate_put(metadata, %(path)s::text[], %(place)s::jsonb)
    WHERE id = %(dataset)s
"""


def name_for(dataset: Dataset, *, by_id: bool = False) -> tuple[str, ...] | None:
    """Names a table by the mapping's first template. Returns None where there is none.

    `by_id` is for a name that may be held and never used, and so must be this dataset's alone.
    """
    template = next(iter(Mapping.attached().iceberg.names), None)
    if template is None or (by_id and "{id" not in template):
        return None
    schema, project = dataset.schema, dataset.project
    ids = dataset.id, project.id, project.workspace_id
    catalog_name, schema_name = (schema.catalog.name, schema.name) if schema else (None, None)
    entry = DatasetClues(*ids, dataset.name, project.workspace.slug, catalog_name, schema_name)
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
    params = {"namespace": namespace, "name": binding.name, "place": place, "path": how.path}
    execute(_RECORD, {**params, "dataset": dataset_id})
