"""Births of the views that engines create or register, in Iceberg's format."""

from collections.abc import Callable
from uuid import uuid4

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


def create_view(schema: Schema, name: str, request: Json, *, actor: Principal) -> Dataset:
    """Creates a view from the spec's `CreateViewRequest`."""

    def metadata_at(location: str) -> Json:
        return views.new_view(request, uuid=uuid4(), location=location, now_ms=now_ms())

    return _create(schema, name, metadata_at, actor)


def register_view(schema: Schema, name: str, file: str, *, actor: Principal) -> Dataset:
    """Creates a view from a metadata file. The file is copied, and stays where it is."""

    def metadata_at(location: str) -> Json:
        text = read_view_file(file, schema.catalog.workspace_id, actor)
        return views.adopted_view(text, location=location)

    return _create(schema, name, metadata_at, actor)


@transaction.atomic
def _create(
    schema: Schema, name: str, metadata_at: Callable[[str], Json], actor: Principal
) -> Dataset:
    require(actor, Privilege.CREATE, schema)
    check_name(name)
    lock_name(schema, name)  # Before choosing the warehouse, which takes a later lock.
    dataset_id = uuid4()
    view = metadata_at(new_view_location(schema.catalog.workspace, dataset_id))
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
