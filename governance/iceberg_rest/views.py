"""Iceberg views, which are datasets of the kind `view`."""

from uuid import UUID

import orjson
from django.http import HttpResponse

from governance.datasets.views import change_view, view_of
from governance.gate import views
from governance.iceberg_rest import lookup
from governance.iceberg_rest.idempotency import idempotent
from governance.iceberg_rest.lookup import VIEW, ResolvedTable
from governance.iceberg_rest.request import CatalogRequest, answer
from governance.iceberg_rest.tables import born, read_commit
from governance.models import Dataset


def load_view(call: CatalogRequest) -> HttpResponse:
    return _view_result(lookup.find(call, call.name, VIEW))


def create_view(call: CatalogRequest) -> HttpResponse:
    name = call.body.name("name")

    def create(_: UUID) -> UUID:
        schema = lookup.find_namespace(call, call.levels)
        with lookup.naming(schema, name, VIEW):
            return views.create_view(schema, name, call.body.json, actor=call.actor).id

    return _view_result(born(call, idempotent(call, create), VIEW))


def register_view(call: CatalogRequest) -> HttpResponse:
    name, file = call.body.name("name"), call.body.name("metadata-location")

    def register(_: UUID) -> UUID:
        schema = lookup.find_namespace(call, call.levels)
        with lookup.naming(schema, name, VIEW):
            return views.register_view(schema, name, file, actor=call.actor).id

    return _view_result(born(call, idempotent(call, register), VIEW))


def replace_view(call: CatalogRequest) -> HttpResponse:
    requirements, updates = read_commit(call.body)

    def replace(_: UUID) -> UUID:
        found = lookup.find(call, call.name, VIEW)
        change_view(found.id, requirements, updates, actor=call.actor)
        return found.id

    return _view_result(born(call, idempotent(call, replace), VIEW))


def _view_result(found: ResolvedTable) -> HttpResponse:
    view = view_of(Dataset.objects.get(id=found.id))
    text = orjson.Fragment(view.text)
    return answer({"metadata-location": view.metadata_location, "metadata": text, "config": {}})
