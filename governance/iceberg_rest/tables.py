"""The spec's table operations. Those that list, look for, rename and drop serve views too."""

import hashlib
import logging
from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

import orjson
from django.http import HttpResponse
from django.utils import timezone

from governance.access.privileges import require, visible_datasets
from governance.datasets.commits import MAX_TABLES, EngineChange, commit_changes
from governance.datasets.drops import drop_object
from governance.datasets.namespaces import namespace_of
from governance.datasets.placement import rename_object
from governance.gate.births import NewObject, create_object
from governance.gate.new_tables import Defined
from governance.gate.registration import Registered, register_over
from governance.gate.staging import Staged, stage_table
from governance.iceberg_rest import lookup
from governance.iceberg_rest.access_delegation import (
    AccessDelegation,
    TableAccess,
    delegate,
    newest_staged,
    requested_delegation,
    staged_by,
)
from governance.iceberg_rest.clients import is_pyiceberg, require_server_planning
from governance.iceberg_rest.equality_deletes import check_duckdb_read, check_pyiceberg_rewrite
from governance.iceberg_rest.idempotency import idempotent
from governance.iceberg_rest.lookup import TABLE, VIEW, ResolvedTable
from governance.iceberg_rest.request import CatalogRequest, Name, answer, no_content, page
from governance.iceberg_rest.restricted_tables import RestrictedTable
from governance.iceberg_rest.workarounds import (
    for_duckdb,
    hidden_from_duckdb,
    is_duckdb,
    keeping_identity,
)
from governance.models import Dataset, Privilege, StagedTable
from governance.refusals import Conflict, Invalid, NameTaken
from storage.catalog import Json, LoadedTable, metadata
from storage.catalog.metadata.json_input import JsonObject, json_objects
from storage.catalog.metadata.registration import read_uuid

logger = logging.getLogger(__name__)

# With less than this left on its credential, a client is sent a new one and not a 304.
CREDENTIAL_MARGIN = timedelta(minutes=5)


def list_identifiers(kind: str, call: CatalogRequest) -> HttpResponse:
    schema = lookup.find_namespace(call, call.levels)
    datasets = visible_datasets(call.actor).filter(schema=schema, kind=kind)
    if kind == TABLE:  # An engine that walks a list must be able to load what is in it.
        datasets = datasets.filter(binding__table_uuid__isnull=False)
    found, token = page(call, datasets.only("name"))
    levels = namespace_of(schema).levels
    identifiers = [{"namespace": levels, "name": dataset.name} for dataset in found]
    return answer({"identifiers": identifiers, "next-page-token": token})


def create_table(call: CatalogRequest) -> HttpResponse:
    name = call.body.name("name")
    staging = "stage-create" in call.body and call.body.flag("stage-create")

    def create(_: UUID) -> UUID:
        schema = lookup.find_namespace(call, call.levels)
        new = NewObject.within(schema, name, origin=Defined(call.body.json))
        with lookup.claiming_name(schema, name, TABLE):
            return (stage_table if staging else create_object)(new, actor=call.actor).id

    created = idempotent(call, create)
    if staging and (staged := StagedTable.objects.filter(id=created).first()):
        way = requested_delegation(call, default=AccessDelegation.VENDED)
        access, _ = delegate(call, TableAccess.of_staged(staged, call), way)
        return answer({"metadata": _shown(call, staged.metadata_text), **access})
    return _load_table_result(call, lookup.find_by_id(call, created, TABLE))


def register_table(call: CatalogRequest) -> HttpResponse:
    name, file = call.body.name("name"), call.body.name("metadata-location")
    overwrite = "overwrite" in call.body and call.body.flag("overwrite")

    def register(effect_id: UUID) -> UUID:
        schema = lookup.find_namespace(call, call.levels)
        levels = tuple(namespace_of(schema).levels)
        if overwrite and (found := lookup.search(call, Name(levels, name))) and found.kind == TABLE:
            found.require_committable(Privilege.MANAGE)
            register_over(found.id, file, transaction_id=effect_id, actor=call.actor)
            return found.id
        new = NewObject.within(schema, name, origin=Registered(file, call.actor))
        with lookup.claiming_name(schema, name, TABLE):
            return create_object(new, actor=call.actor).id

    return _load_table_result(call, lookup.find_by_id(call, idempotent(call, register), TABLE))


def load_table(call: CatalogRequest) -> HttpResponse:
    found = lookup.find(call, call.name, TABLE)
    if found.policies:
        require_server_planning(call, found)
    elif is_duckdb(call):
        check_duckdb_read(found)
    snapshots = call.choice("snapshots", ("all", "refs"))
    return _load_table_result(call, found, snapshots=snapshots, held=call.header("IF_NONE_MATCH"))


def exists(kind: str, call: CatalogRequest) -> HttpResponse:
    lookup.find(call, call.name, kind)
    return no_content()


def update_table(call: CatalogRequest) -> HttpResponse:
    find = lookup.find_ahead(call, call.name, TABLE)
    requirements, updates = read_commit(call.body)
    creates = _asserts_create(requirements)
    if creates and len(requirements) > 1:
        raise Invalid("A commit that asserts creation can require nothing else.")
    committed: tuple[ResolvedTable, LoadedTable] | None = None

    def commit(effect_id: UUID) -> UUID:
        nonlocal committed
        if creates:
            return _commit_staged(call, updates)
        found = find()
        change = _engine_change(call, found, requirements, updates)
        committed = found, commit_changes([change], effect_id=effect_id, actor=call.actor)[0]
        return found.id

    dataset_id = idempotent(call, commit)
    if committed:
        found, table = committed
    else:  # A create, or a replay.
        found = lookup.find_by_id(call, dataset_id, TABLE)
        restricted = RestrictedTable.of(found)
        table = restricted.shown if restricted else found.load()
    shown = _shown(call, table.metadata_text)
    body = {"metadata-location": table.metadata_location, "metadata": shown}
    return answer(body, ETag=f'"{_version(call, table, found)}"')


def _commit_staged(call: CatalogRequest, updates: Sequence[Json]) -> UUID:
    """Creates the staged table that has the UUID which the commit assigns."""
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
    if is_duckdb(call):  # It sends back only the properties that it was shown.
        hidden = hidden_from_duckdb(metadata.parse(staged.metadata_text))
        updates = [{"action": "set-properties", "updates": hidden}, *updates]
    name, origin = staged.dataset_name, Staged(staged, updates)
    try:
        with lookup.claiming_name(staged.schema, name, TABLE):
            new = NewObject.within(staged.schema, name, id=staged.id, origin=origin)
            return create_object(new, actor=call.actor).id
    except NameTaken as taken:
        raise (exists if taken.detail.startswith("Table") else taken) from None


def commit_transaction(call: CatalogRequest) -> HttpResponse:
    asked = [
        (Name.read(change.child("identifier")), *read_commit(change))
        for change in call.body.children("table-changes")
    ]
    if len(asked) > MAX_TABLES:
        raise Invalid(f"A transaction holds at most {MAX_TABLES} changes.")
    if any(_asserts_create(requirements) for _, requirements, _ in asked):
        raise Invalid("A transaction cannot create a table. Commit a staged table on its own.")

    def commit(effect_id: UUID) -> None:
        changes = [
            _engine_change(call, lookup.find(call, name, TABLE), requirements, updates)
            for name, requirements, updates in asked
        ]
        commit_changes(changes, effect_id=effect_id, actor=call.actor)

    idempotent(call, commit)
    return no_content()


def rename(kind: str, call: CatalogRequest) -> HttpResponse:
    source, to = Name.read(call.body.child("source")), Name.read(call.body.child("destination"))

    def move(_: UUID) -> None:
        found = _find_changeable(call, source, kind, Privilege.MANAGE)
        schema = lookup.find_namespace(call, to.levels, from_url=False)
        with lookup.claiming_name(schema, to.name, kind, renamed=source):
            rename_object(found.id, schema, to.name, actor=call.actor)

    idempotent(call, move)
    return no_content()


def drop(kind: str, call: CatalogRequest) -> HttpResponse:
    # A view's only files are Carbon's own copies of its metadata.
    purge = kind == VIEW or call.choice("purgeRequested", ("false", "true")) == "true"

    def remove(_: UUID) -> None:
        found = _find_changeable(call, call.name, kind, Privilege.MANAGE)
        drop_object(found.id, purge=purge, actor=call.actor)

    idempotent(call, remove)
    return no_content()


def report_metrics(call: CatalogRequest) -> HttpResponse:
    kind = call.body.choice("report-type", ("scan-report", "commit-report"))
    # Java reports on a staged table too, while it commits it: hence the second look.
    found = lookup.search(call, call.name)
    known = found if found and found.kind == TABLE else newest_staged(call)
    table = known or lookup.find(call, call.name, TABLE)
    logger.info(
        "%s on %s by %s: %.2000r", kind, table.id, call.actor, call.body.json.get("metrics")
    )
    return no_content()


def read_commit(request: JsonObject) -> tuple[list[Json], list[Json]]:
    requirements = request.children("requirements") if "requirements" in request else []
    return [each.json for each in requirements], [each.json for each in request.children("updates")]


def _asserts_create(requirements: Sequence[Json]) -> bool:
    return any(each.get("type") == "assert-create" for each in requirements)


def _engine_change(
    call: CatalogRequest,
    found: ResolvedTable,
    requirements: Sequence[Json],
    updates: Sequence[Json],
) -> EngineChange:
    found.require_committable(Privilege.TABLE_WRITE_DATA)
    if is_duckdb(call):
        updates = keeping_identity(updates, found)
    elif is_pyiceberg(call):
        check_pyiceberg_rewrite(updates, found)
    return EngineChange(Dataset(id=found.id, name=found.name), requirements, updates)


def _find_changeable(
    call: CatalogRequest, name: Name, kind: str, privilege: Privilege
) -> ResolvedTable:
    found = lookup.find(call, name, kind)
    found.require_changeable(privilege)
    return found


def _load_table_result(
    call: CatalogRequest, found: ResolvedTable, *, snapshots: str = "all", held: str = ""
) -> HttpResponse:
    """A `LoadTableResult`, or 304 if one of the ETags that the client holds still stands for it."""
    restricted = RestrictedTable.of(found)
    table = restricted.shown if restricted else found.load()
    way = requested_delegation(call)
    version = _version(call, table, found, way, snapshots)
    if held and (tag := _matching_etag(held, version)):
        return HttpResponse(status=304, headers={"ETag": tag})
    access, credential = delegate(call, TableAccess.of_table(found, restricted), way)
    shown = _shown(call, table.metadata_text, snapshots)
    body = {"metadata-location": table.metadata_location, "metadata": shown}
    expiry = f"-{int(credential.expires_at.timestamp())}" if credential else ""
    return answer(body | access, ETag=f'"{version}{expiry}"')


def _version(
    call: CatalogRequest,
    table: LoadedTable,
    found: ResolvedTable,
    way: AccessDelegation | None = None,
    snapshots: str = "all",
) -> str:
    """A hash of all that an answer depends on, except the age of its credential."""
    facts = f"{table.metadata_location} {found.actor.id} {found.data_privilege} {way} {snapshots}"
    return hashlib.sha256(f"{facts} {is_duckdb(call)}".encode()).hexdigest()[:32]


def _matching_etag(held: str, version: str) -> str | None:
    needed_until = (timezone.now() + CREDENTIAL_MARGIN).timestamp()
    for tag in (each.strip().removeprefix("W/").strip('"') for each in held.split(",")):
        known, _, expiry = tag.partition("-")
        lasts = not expiry or (expiry.isdecimal() and float(expiry) > needed_until)
        if known == version and lasts:
            return f'"{tag}"'
    return None


def _shown(call: CatalogRequest, text: str, snapshots: str = "all") -> Json | orjson.Fragment:
    """The metadata for an answer. It is parsed only if something must be left out."""
    if snapshots == "all" and not is_duckdb(call):
        return orjson.Fragment(text)
    document = metadata.parse(text)
    if snapshots == "refs":
        kept = {ref["snapshot-id"] for ref in document["refs"].values()}
        document["snapshots"] = [s for s in document["snapshots"] if s["snapshot-id"] in kept]
    return for_duckdb(document) if is_duckdb(call) else document
