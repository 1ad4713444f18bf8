"""Views in Iceberg's format: born through the gate, and changed under the dataset's lock."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from uuid import UUID, uuid4

import orjson
from django.db import transaction
from django.db.models import JSONField
from django.db.models.expressions import RawSQL

from governance.access import audit
from governance.access.privileges import require
from governance.datasets.columns import columns_of
from governance.datasets.drops import lock_live
from governance.datasets.placement import check_name, lock_name
from governance.datasets.view_files import save_view
from governance.datasets.warehouses import VIEWS, warehouse_for_birth
from governance.gate.births import NewObject, create_object
from governance.gate.provenance import Source, provenance_for
from governance.gate.registration import read_view_file
from governance.gate.view_sources import sources_of
from governance.models import Dataset, Principal, Privilege, Schema, ViewMetadata, Workspace
from storage.catalog import Json
from storage.catalog.metadata import views
from storage.clock import now_ms
from storage.objects import open_store
from storage.rows.shape import Shape

DIALECT = "duckdb"  # that of a view which was born from SQL alone


def create_view(schema: Schema, name: str, request: Json, *, actor: Principal) -> Dataset:
    """From the spec's `CreateViewRequest`."""

    def document(location: str) -> Json:
        return views.new_view(request, uuid=uuid4(), location=location, now_ms=now_ms())

    return _bear(schema, name, document, actor)


def register_view(schema: Schema, name: str, file: str, *, actor: Principal) -> Dataset:
    """The file is copied, and stays where it is."""

    def document(location: str) -> Json:
        text = read_view_file(file, schema.catalog.workspace_id, actor)
        return views.adopted_view(text, location=location)

    return _bear(schema, name, document, actor)


@transaction.atomic
def change_view(
    dataset_id: UUID, requirements: Sequence[Json], updates: Sequence[Json], *, actor: Principal
) -> None:
    dataset = lock_live(dataset_id)
    require(actor, Privilege.MANAGE, dataset)
    view = view_of(dataset)
    before = orjson.loads(view.text)
    after = views.apply_view_commit(view.text, requirements, updates, now_ms=now_ms())
    if after == before:
        return
    save_view(dataset, after, view.metadata_location)
    if after["current-version-id"] != before["current-version-id"]:
        _redefine(dataset, after, actor)
    audit.record("altered", dataset, actor=actor, changes=[each["action"] for each in updates])


def view_of(dataset: Dataset) -> ViewMetadata:
    """A view that was born or changed elsewhere gets its metadata when an engine first asks."""
    stored = ViewMetadata.objects.filter(dataset=dataset)
    if (view := stored.first()) and _is_current(view, dataset):
        return view
    with transaction.atomic():
        dataset = lock_live(dataset.id)
        if (view := stored.first()) and _is_current(view, dataset):
            return view
        location = view.location if view else _location(dataset.project.workspace, dataset.id)
        document = views.new_view(
            _request_for(dataset), uuid=dataset.id, location=location, now_ms=now_ms()
        )
        return save_view(dataset, document, view.metadata_location if view else None)


@transaction.atomic
def _bear(schema: Schema, name: str, document: Callable[[str], Json], actor: Principal) -> Dataset:
    require(actor, Privilege.CREATE, schema)
    check_name(name)
    lock_name(schema, name)  # Before choosing the warehouse, which takes a later lock.
    dataset_id = uuid4()
    view = document(_location(schema.catalog.workspace, dataset_id))
    new = NewObject.within(
        schema,
        name,
        id=dataset_id,
        kind=Dataset.Kind.VIEW,
        view_definition=_definition(view),
        view_metadata=view,
    )
    if (sources := sources_of(view, schema.catalog, actor)) is not None:
        new = replace(new, producer="view", sources=tuple(each.id for each in sources))
    return create_object(new, actor=actor)


def _redefine(dataset: Dataset, view: Json, actor: Principal) -> None:
    assert dataset.schema
    recorded: Json = {}
    if (found := sources_of(view, dataset.schema.catalog, actor)) is not None:
        recorded = provenance_for("view", [Source.of(each) for each in found]).as_metadata()
    Dataset.objects.filter(id=dataset.id).update(
        view_definition=_definition(view),
        shape=columns_of(views.view_schema(view)),
        # Other writers own the rest of this JSON.
        metadata=RawSQL(
            "(metadata - 'provenance') || %s::jsonb",
            [orjson.dumps(recorded).decode()],
            output_field=JSONField(),
        ),
    )


def _definition(view: Json) -> str:
    queries = views.queries(view)
    return queries.get(DIALECT) or next(iter(queries.values()))


def _is_current(view: ViewMetadata, dataset: Dataset) -> bool:
    return dataset.view_definition == _definition(orjson.loads(view.text))


def _request_for(dataset: Dataset) -> Json:
    assert dataset.schema
    shape = Shape.from_json(dataset.shape) if dataset.shape else Shape(())
    return {
        "schema": shape.iceberg_json(),
        "view-version": {
            "version-id": 1,
            "timestamp-ms": now_ms(),
            "default-namespace": dataset.schema.name.split("."),
            "representations": [
                {"type": "sql", "sql": dataset.view_definition, "dialect": DIALECT}
            ],
        },
    }


def _location(workspace: Workspace, dataset_id: UUID) -> str:
    prefix = warehouse_for_birth(workspace).key_prefix
    return open_store().location(f"{prefix}{VIEWS}/{dataset_id}")
