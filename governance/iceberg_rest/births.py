"""Creating, staging and registering a table. Each ends in a birth through the gate."""

from collections.abc import Sequence
from uuid import UUID

import orjson
from django.http import HttpResponse

from governance.access.privileges import require
from governance.datasets.namespaces import namespace_of
from governance.gate.births import NewObject, create_object
from governance.gate.origins import Defined
from governance.gate.registration import Registered, register_over
from governance.gate.staging import Staged, stage_table
from governance.iceberg_rest import lookup
from governance.iceberg_rest.delegation import (
    AccessDelegation,
    Reach,
    delegate,
    staged_by,
    way_asked,
)
from governance.iceberg_rest.idempotency import idempotent
from governance.iceberg_rest.loads import table_result
from governance.iceberg_rest.lookup import TABLE, ResolvedTable
from governance.iceberg_rest.request import CatalogRequest, Name, answer
from governance.models import Privilege, StagedTable
from governance.refusals import Conflict, Invalid, NameTaken
from storage.catalog import Json
from storage.catalog.metadata.json_input import json_objects
from storage.catalog.metadata.registration import read_uuid


def create_table(call: CatalogRequest) -> HttpResponse:
    name = call.body.name("name")
    staging = "stage-create" in call.body and call.body.flag("stage-create")

    def create(_: UUID) -> UUID:
        schema = lookup.find_namespace(call, call.levels)
        new = NewObject.within(schema, name, origin=Defined(call.body.json))
        with lookup.naming(schema, name, TABLE):
            return (stage_table if staging else create_object)(new, actor=call.actor).id

    created = idempotent(call, create)
    if staging and (staged := StagedTable.objects.filter(id=created).first()):
        way = way_asked(call, default=AccessDelegation.VENDED)
        access, _ = delegate(call, Reach.of_staged(staged, call), way)
        return answer({"metadata": orjson.Fragment(staged.metadata_text), **access})
    return table_result(call, born(call, created))


def register_table(call: CatalogRequest) -> HttpResponse:
    name, file = call.body.name("name"), call.body.name("metadata-location")
    overwrite = "overwrite" in call.body and call.body.flag("overwrite")

    def register(effect_id: UUID) -> UUID:
        schema = lookup.find_namespace(call, call.levels)
        levels = tuple(namespace_of(schema).levels)
        if overwrite and (found := lookup.search(call, Name(levels, name))) and found.kind == TABLE:
            found.require_changeable(Privilege.MANAGE, call.actor)
            register_over(found.id, file, transaction_id=effect_id, actor=call.actor)
            return found.id
        new = NewObject.within(schema, name, origin=Registered(file))
        with lookup.naming(schema, name, TABLE):
            return create_object(new, actor=call.actor).id

    return table_result(call, born(call, idempotent(call, register)))


def commit_staged(call: CatalogRequest, updates: Sequence[Json]) -> UUID:
    """The commit that asserts creation. It names its staged table by the UUID that it assigns."""
    candidates = staged_by(call)
    for update in json_objects(updates, "request.updates"):
        if update.json.get("action") == "assign-uuid":
            candidates = candidates.filter(table_uuid=read_uuid(update, "uuid"))
    staged = candidates.first()
    if staged is None and not lookup.search(call, call.name):
        raise Invalid(
            f"{call.name} is not staged, or was staged more than {StagedTable.KEPT_FOR} ago. "
            "Create it with stage-create first."
        )
    exists = Conflict("Requirement failed: table already exists")
    if staged is None:
        raise exists
    if any(update.get("action") == "add-snapshot" for update in updates):
        require(call.actor, Privilege.TABLE_WRITE_DATA, staged.schema)
    name, origin = staged.dataset_name, Staged(staged, updates)
    try:
        with lookup.naming(staged.schema, name, TABLE):
            new = NewObject.within(staged.schema, name, id=staged.id, origin=origin)
            return create_object(new, actor=call.actor).id
    except NameTaken as taken:
        raise (exists if taken.detail.startswith("Table") else taken) from None


def born(call: CatalogRequest, dataset_id: UUID, kind: str = TABLE) -> ResolvedTable:
    """As it is now, and only if the caller may still see it: the request may be a replay."""
    if found := lookup.search_by_id(call, dataset_id):
        return found
    raise lookup.absent(dataset_id, kind)
