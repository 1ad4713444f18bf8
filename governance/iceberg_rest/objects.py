"""What tables and views have in common: they are listed, looked for, renamed and dropped."""

from uuid import UUID

from django.http import HttpResponse

from governance.access.privileges import visible_datasets
from governance.datasets.drops import drop_object
from governance.datasets.namespaces import namespace_of
from governance.datasets.renames import rename_object
from governance.iceberg_rest import lookup
from governance.iceberg_rest.idempotency import idempotent
from governance.iceberg_rest.lookup import TABLE, VIEW
from governance.iceberg_rest.paging import page
from governance.iceberg_rest.request import CatalogRequest, Name, answer, no_content
from governance.models import Privilege


def list_all(kind: str, call: CatalogRequest) -> HttpResponse:
    schema = lookup.find_namespace(call, call.levels)
    datasets = visible_datasets(call.actor).filter(schema=schema, kind=kind)
    if kind == TABLE:  # An engine that walks a list must be able to load what is in it.
        datasets = datasets.filter(binding__table_uuid__isnull=False)
    found, token = page(call, datasets.only("name"))
    levels = namespace_of(schema).levels
    identifiers = [{"namespace": levels, "name": dataset.name} for dataset in found]
    return answer({"identifiers": identifiers, "next-page-token": token})


def exists(kind: str, call: CatalogRequest) -> HttpResponse:
    lookup.find(call, call.name, kind)
    return no_content()


def rename(kind: str, call: CatalogRequest) -> HttpResponse:
    source, to = Name.read(call.body.child("source")), Name.read(call.body.child("destination"))

    def move(_: UUID) -> None:
        found = lookup.find(call, source, kind)
        found.require_changeable(Privilege.MANAGE, call.actor)
        schema = lookup.find_namespace(call, to.levels, from_url=False)
        with lookup.naming(schema, to.name, kind, renamed=source):
            rename_object(found.id, schema, to.name, actor=call.actor)

    idempotent(call, move)
    return no_content()


def drop(kind: str, call: CatalogRequest) -> HttpResponse:
    # A view's only files are Carbon's own copies of its metadata.
    purge = kind == VIEW or call.choice("purgeRequested", ("false", "true")) == "true"

    def remove(_: UUID) -> None:
        found = lookup.find(call, call.name, kind)
        found.require_changeable(Privilege.MANAGE, call.actor)
        drop_object(found.id, purge=purge, actor=call.actor)

    idempotent(call, remove)
    return no_content()
