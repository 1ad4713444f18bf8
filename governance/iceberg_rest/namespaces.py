"""The spec's namespace operations. A namespace is a schema."""

from uuid import UUID

from django.db.models import Q
from django.http import HttpResponse

from governance.access.privileges import holds, visible_schemas
from governance.datasets import namespaces
from governance.datasets.namespaces import namespace_of
from governance.iceberg_rest import lookup
from governance.iceberg_rest.errors import Unprocessable
from governance.iceberg_rest.idempotency import idempotent
from governance.iceberg_rest.request import SEPARATOR, CatalogRequest, answer, no_content, page
from governance.iceberg_rest.workarounds import namespace_location
from governance.models import Privilege
from governance.refusals import NameTaken


def list_namespaces(call: CatalogRequest) -> HttpResponse:
    children = Q(namespace=None) | Q(namespace__ancestors=[])
    if parent := call.query("parent"):
        above = lookup.find_namespace(call, tuple(parent.split(SEPARATOR)))
        children = Q(namespace__ancestors__0=above.id)
    schemas = visible_schemas(call.actor, call.catalog).filter(children)
    found, token = page(call, schemas.select_related("namespace"))
    levels = [namespace_of(schema).levels for schema in found]
    return answer({"namespaces": levels, "next-page-token": token})


def create_namespace(call: CatalogRequest) -> HttpResponse:
    levels = call.body.texts("namespace")
    properties = call.body.text_map("properties") if "properties" in call.body else {}
    lookup.check_addressable(*levels)

    def create(_: UUID) -> None:
        try:
            namespaces.create_namespace(call.catalog, levels, properties, actor=call.actor)
        except NameTaken as taken:
            raise NameTaken(f"Namespace already exists: {taken.detail}") from None

    idempotent(call, create)
    return answer({"namespace": levels, "properties": properties})


def load_namespace(call: CatalogRequest) -> HttpResponse:
    schema = lookup.find_namespace(call, call.levels)
    namespace = namespace_of(schema)
    # One that is only on the way to something that the caller may see shows nothing of its own.
    is_shown = holds(call.actor, Privilege.DESCRIBE, schema)
    properties = namespace_location(schema) | namespace.properties if is_shown else {}
    return answer({"namespace": namespace.levels, "properties": properties})


def namespace_exists(call: CatalogRequest) -> HttpResponse:
    lookup.find_namespace(call, call.levels)
    return no_content()


def update_properties(call: CatalogRequest) -> HttpResponse:
    updates = call.body.text_map("updates") if "updates" in call.body else {}
    removals = dict.fromkeys(call.body.texts("removals") if "removals" in call.body else ())
    if both := updates.keys() & removals:
        raise Unprocessable(f"A property cannot be both set and removed: {min(both)}")

    def change(_: UUID) -> list[str]:
        schema = lookup.find_namespace(call, call.levels)
        return namespaces.change_properties(schema, updates, removals, actor=call.actor)

    removed = idempotent(call, change)
    missing = sorted(removals.keys() - removed)
    return answer({"updated": list(updates), "removed": removed, "missing": missing})


def drop_namespace(call: CatalogRequest) -> HttpResponse:
    def drop(_: UUID) -> None:
        namespaces.drop_namespace(lookup.find_namespace(call, call.levels), actor=call.actor)

    idempotent(call, drop)
    return no_content()
