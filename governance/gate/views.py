"""Creates the views that engines define or register in Iceberg's format."""

from uuid import UUID, uuid4

from django.db import transaction

from governance.access.privileges import require
from governance.datasets.placement import check_name, lock_name
from governance.datasets.views import definition_of, new_view_location, sources_of
from governance.gate.births import NewObject, create_object
from governance.gate.registration import read_view_file
from governance.models import Dataset, Principal, Privilege, Schema
from storage.catalog import Json
from storage.catalog.metadata import views
from storage.clock import now_ms


@transaction.atomic
def create_view(schema: Schema, name: str, request: Json, *, actor: Principal) -> Dataset:
    """Creates a view from the spec's `CreateViewRequest`."""
    dataset_id, location = _reserve(schema, name, actor)
    view = views.new_view(request, uuid=uuid4(), location=location, now_ms=now_ms())
    return _create(schema, name, dataset_id, view, actor)


@transaction.atomic
def register_view(schema: Schema, name: str, file: str, *, actor: Principal) -> Dataset:
    """Creates a view from a metadata file. The file is copied, and stays where it is."""
    dataset_id, location = _reserve(schema, name, actor)
    text = read_view_file(file, schema.catalog.workspace_id, actor)
    return _create(schema, name, dataset_id, views.adopted_view(text, location=location), actor)


def _reserve(schema: Schema, name: str, actor: Principal) -> tuple[UUID, str]:
    require(actor, Privilege.CREATE, schema)
    check_name(name)
    lock_name(schema, name)  # Before choosing the warehouse, which takes a later lock.
    dataset_id = uuid4()
    return dataset_id, new_view_location(schema.catalog.workspace, dataset_id)


def _create(schema: Schema, name: str, dataset_id: UUID, view: Json, actor: Principal) -> Dataset:
    sources = sources_of(view, schema.catalog, actor)
    new = NewObject.within(
        schema,
        name,
        id=dataset_id,
        kind=Dataset.Kind.VIEW,
        view_definition=definition_of(view),
        view_metadata=view,
        producer=None if sources is None else "view",
        sources=tuple(each.id for each in sources or ()),
    )
    return create_object(new, actor=actor)
