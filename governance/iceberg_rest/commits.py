"""Commits to one table, and to several at once."""

from collections.abc import Sequence
from uuid import UUID

import orjson
from django.http import HttpResponse

from governance.datasets.engine_commits import MAX_TABLES, EngineChange, commit_changes
from governance.iceberg_rest import lookup
from governance.iceberg_rest.births import born, commit_staged
from governance.iceberg_rest.idempotency import idempotent
from governance.iceberg_rest.loads import version_of
from governance.iceberg_rest.lookup import TABLE, ResolvedTable
from governance.iceberg_rest.request import CatalogRequest, Name, answer, no_content
from governance.models import Dataset, Privilege
from governance.refusals import Invalid
from storage.catalog import Json, LoadedTable, open_catalog
from storage.catalog.metadata.json_input import JsonObject


def commit_table(call: CatalogRequest) -> HttpResponse:
    requirements, updates = read_commit(call.body)
    creates = _creates(requirements)
    if creates and len(requirements) > 1:
        raise Invalid("A commit that asserts creation can require nothing else.")
    fresh: list[tuple[ResolvedTable, LoadedTable]] = []

    def commit(effect_id: UUID) -> UUID:
        if creates:
            return commit_staged(call, updates)
        found = _writable(call, call.name)
        change = _change(found, requirements, updates)
        [table] = commit_changes([change], effect_id=effect_id, actor=call.actor)
        fresh.append((found, table))
        return found.id

    dataset_id = idempotent(call, commit)
    if fresh:
        [(found, table)] = fresh
    else:
        found = born(call, dataset_id)
        table = open_catalog().load_table(found.readable_ref())
    text = orjson.Fragment(table.metadata_text)
    response = answer({"metadata-location": table.metadata_location, "metadata": text})
    response["ETag"] = f'"{version_of(call, table, found)}"'
    return response


def commit_transaction(call: CatalogRequest) -> HttpResponse:
    asked = [
        (Name.read(change.child("identifier")), *read_commit(change))
        for change in call.body.children("table-changes")
    ]
    if len(asked) > MAX_TABLES:
        raise Invalid(f"A transaction changes at most {MAX_TABLES} tables.")
    if any(_creates(requirements) for _, requirements, _ in asked):
        raise Invalid("A transaction cannot create a table. Commit a staged table on its own.")

    def commit(effect_id: UUID) -> None:
        changes = [_change(_writable(call, name), needs, updates) for name, needs, updates in asked]
        commit_changes(changes, effect_id=effect_id, actor=call.actor)

    idempotent(call, commit)
    return no_content()


def read_commit(request: JsonObject) -> tuple[list[Json], list[Json]]:
    requirements = request.children("requirements") if "requirements" in request else []
    return [each.json for each in requirements], [each.json for each in request.children("updates")]


def _creates(requirements: Sequence[Json]) -> bool:
    return any(each.get("type") == "assert-create" for each in requirements)


def _writable(call: CatalogRequest, name: Name) -> ResolvedTable:
    found = lookup.find(call, name, TABLE)
    found.require_changeable(Privilege.TABLE_WRITE_DATA, call.actor)
    return found


def _change(
    found: ResolvedTable, requirements: Sequence[Json], updates: Sequence[Json]
) -> EngineChange:
    return EngineChange(Dataset(id=found.id, name=found.name), requirements, updates)
