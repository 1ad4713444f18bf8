"""The spec's view operations. A view is a dataset of the kind `view`."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

import orjson
from django.http import HttpResponse

from governance.datasets.views import change_view, view_of
from governance.gate import views
from governance.iceberg_rest import lookup
from governance.iceberg_rest.idempotency import idempotent
from governance.iceberg_rest.lookup import VIEW, ResolvedTable
from governance.iceberg_rest.request import CatalogRequest, answer
from governance.iceberg_rest.tables import read_commit
from governance.models import Dataset


def load_view(call: CatalogRequest) -> HttpResponse:
    return _load_view_result(lookup.find(call, call.name, VIEW))


def create_view(call: CatalogRequest) -> HttpResponse:
    return _create(call, views.create_view, call.body.name("name"), call.body.json)


def register_view(call: CatalogRequest) -> HttpResponse:
    name, file = call.body.name("name"), call.body.name("metadata-location")
    return _create(call, views.register_view, name, file)


def replace_view(call: CatalogRequest) -> HttpResponse:
    requirements, updates = read_commit(call.body)

    def replace(_: UUID) -> UUID:
        found = lookup.find(call, call.name, VIEW)
        change_view(found.id, requirements, updates, actor=call.actor)
        return found.id

    return _load_view_result(lookup.find_by_id(call, idempotent(call, replace), VIEW))


def _create(
    call: CatalogRequest, action: Callable[..., Dataset], name: str, source: Any
) -> HttpResponse:
    def create(_: UUID) -> UUID:
        schema = lookup.find_namespace(call, call.levels)
        with lookup.claiming_name(schema, name, VIEW):
            return action(schema, name, source, actor=call.actor).id

    return _load_view_result(lookup.find_by_id(call, idempotent(call, create), VIEW))


def _load_view_result(found: ResolvedTable) -> HttpResponse:
    view = view_of(Dataset.objects.get(id=found.id))
    text = orjson.Fragment(view.text)
    return answer({"metadata-location": view.metadata_location, "metadata": text, "config": {}})
