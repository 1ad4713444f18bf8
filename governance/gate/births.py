"""The gate: `create_object` creates every table, view and volume, for the APIs and the console."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from uuid import UUID, uuid4

import orjson
from django.db import transaction

from governance.access import audit
from governance.access.privileges import require
from governance.datasets import placement
from governance.datasets.columns import columns_of, declared_names
from governance.datasets.commits import refresh_table_stats, seal
from governance.datasets.descriptions import COMMENT, follow_comment, save_description
from governance.datasets.hashed_values import (
    Saved,
    admit_write,
    inherit_writers,
    mark_saved,
    saved_columns,
)
from governance.datasets.inherited_policies import InheritedPolicy, policies_by_column_name
from governance.datasets.inherited_tags import NewTags, tags_by_column_name, through_views
from governance.datasets.lineage import SourceDataset, provenance_for, tier_for
from governance.datasets.placement import Placement
from governance.datasets.view_sql import tables_of
from governance.datasets.views import save_view
from governance.datasets.warehouses import VOLUMES, warehouse_for_birth
from governance.estate.attach.mapping import Mapping
from governance.gate.layout import Layout, Retention
from governance.gate.new_tables import Defined, Origin
from governance.models import (
    Binding,
    Birth,
    Dataset,
    Installation,
    Phase,
    Principal,
    Privilege,
    ProjectFile,
    Schema,
    Substrate,
)
from governance.refusals import Invalid, PhaseRequired
from storage import interlock
from storage.catalog import Json, open_catalog
from storage.catalog.metadata.views import view_schema
from storage.messages import _, join
from storage.objects import open_store
from storage.rows.shape import Shape
from storage.tables.table import IcebergTable, table_definition

MAX_METADATA_BYTES = 256 * 1024
# The first of each is the default.
SUBSTRATES = {
    Dataset.Kind.TABLE: (Substrate.ICEBERG, Substrate.POSTGRES),
    Dataset.Kind.VIEW: (Substrate.POSTGRES,),
    Dataset.Kind.VOLUME: (Substrate.S3,),
}


@dataclass(frozen=True, kw_only=True)
class NewObject:
    """A request for a birth. The workspace, catalog, schema and project are names or ids."""

    workspace: str
    name: str
    kind: Dataset.Kind = Dataset.Kind.TABLE
    storage_backend: str | None = None
    catalog: str | None = None
    schema: str | None = None
    project: str | None = None
    parent: UUID | None = None
    satellite: bool = True
    shape: Shape | None = None
    view_definition: str | None = None
    tier: str | None = None
    producer: str | None = None
    sources: tuple[UUID, ...] = ()
    # The application's own user. Only `actor` is authorized and audited.
    created_by: str = ""
    description: str = ""
    owner: str = ""
    tags: NewTags = field(default_factory=NewTags)
    # The tags that it takes from its sources, where more is known than their columns' names.
    inherited: NewTags | None = None
    policies: Sequence[InheritedPolicy] | None = None  # Likewise.
    saved: dict[str, Saved] | None = None  # Likewise: see `mark_saved`.
    metadata: Json = field(default_factory=dict)
    satellite_metadata: Json = field(default_factory=dict)
    layout: Layout = field(default_factory=Layout)
    retention: Retention = field(default_factory=Retention)
    # What an engine brings: a table in place of a shape, or a view with its sources found.
    origin: Origin | None = None
    view_metadata: Json | None = None
    id: UUID | None = None

    @classmethod
    def within(cls, schema: Schema, name: str, **more: Any) -> Self:
        workspace = str(schema.catalog.workspace_id)
        return cls(workspace=workspace, schema=str(schema.id), name=name, **more)

    @property
    def table_properties(self) -> dict[str, str]:
        return self.layout.properties | self.retention.at_birth

    @property
    def substrate(self) -> str:
        return self.storage_backend or SUBSTRATES[self.kind][0]


def create_object(new: NewObject, *, actor: Principal) -> Dataset:
    """Creates the dataset, its satellite, its bytes and its audit record: all of them, or none."""
    place = check_birth(new, actor=actor)
    sources = _find_sources(new, place, actor)
    dataset = _build_dataset(new, place, [SourceDataset.of(each) for each in sources])
    origin, comment = new.origin, {COMMENT: new.description} if new.description else {}
    if new.shape and new.substrate == Substrate.ICEBERG:
        origin = Defined(table_definition(new.shape, comment))

    with transaction.atomic():
        if origin:
            origin.lock(place.workspace.id)
        placement.claim_name(place.schema, new.name)
        if origin:
            # Creates the table in the catalog, and removes it if this block fails.
            with origin.table(dataset, new.table_properties) as table:
                _insert(dataset, new, place, actor)
                Binding.to(table, dataset).save(force_insert=True)
                seal(dataset, "birth", actor_name=actor.name, transaction_id=uuid4())
                if new.origin:  # An engine's or an adopted table may have rows and columns already.
                    opened = IcebergTable(open_catalog(), table)
                    refresh_table_stats(dataset.id, opened, columns=True)
                elif comment:
                    follow_comment(dataset, table.metadata)
        else:
            _insert(dataset, new, place, actor)
        if new.view_metadata:
            save_view(dataset, new.view_metadata)
        if new.kind == Dataset.Kind.VOLUME:
            warehouse = warehouse_for_birth(place.workspace)
            location = open_store().location(f"{warehouse.key_prefix}{VOLUMES}/{dataset.id}")
            Binding.objects.create(dataset=dataset, warehouse_id=warehouse.id, location=location)
        new.tags.put_on(dataset.id, actor=actor)
        if new.origin and not new.origin.approved:
            admit_write(dataset.id, adds_rows=False, actor=actor)
        if new.kind == Dataset.Kind.TABLE and sources:
            _inherit(dataset, new, sources, actor)
        # Read again: an attached estate's triggers and defaults may have changed the row.
        return Dataset.objects.with_related().get(id=dataset.id)


def check_birth(new: NewObject, *, actor: Principal) -> Placement:
    """Refuses an invalid or unauthorized birth. Returns where the object would be created."""
    placement.check_name(new.name)
    if new.substrate not in SUBSTRATES[new.kind]:
        choices = join(_(" or "), SUBSTRATES[new.kind])
        why = _("A {kind} is born on {choices}.")
        raise Invalid(why.format(kind=_(new.kind), choices=choices), field="storage_backend")
    if new.kind == Dataset.Kind.TABLE and new.shape is None and new.origin is None:
        raise Invalid(_("A table needs columns."), field="columns")
    if new.kind == Dataset.Kind.VOLUME and new.shape is not None:
        raise Invalid(_("A volume holds files, and has no columns."), field="columns")
    if (new.kind == Dataset.Kind.VIEW) != bool(new.view_definition):
        why = _("A view needs a definition, and only a view has one.")
        raise Invalid(why, field="view_definition")
    if new.parent and not new.satellite:
        raise Invalid(_("Only an object with a satellite has a parent folder."), field="parent")
    if new.satellite_metadata and not new.satellite:
        why = _("Only an object with a satellite has satellite metadata.")
        raise Invalid(why, field="satellite_metadata")
    _check_metadata(new.metadata, "metadata")
    _check_metadata(new.satellite_metadata, "satellite_metadata")
    if new.substrate == Substrate.ICEBERG and not Installation.current_phase().reached(Phase.P0):
        interlock.before_write()  # In observe mode neither piece of advice would help.
        why = _(
            "The database accepts iceberg only from phase P0. Enter P0, or create this on postgres."
        )
        raise PhaseRequired(why, field="storage_backend")
    return authorize_birth(new, actor=actor)


def authorize_birth(new: NewObject, *, actor: Principal) -> Placement:
    """Returns where the object would be created, if the actor may create it there."""
    workspace = placement.find_workspace(new.workspace, actor)
    place = placement.find_place(
        workspace, catalog=new.catalog, schema=new.schema, project=new.project, parent=new.parent
    )
    if not (new.origin and new.origin.approved):
        require(actor, Privilege.CREATE, place.schema)
    return place


def _inherit(dataset: Dataset, new: NewObject, sources: list[Dataset], actor: Principal) -> None:
    """Gives a table what its sources pass on. Unless `new` knows better, that goes by name."""
    names, read = declared_names(dataset), through_views(sources)
    (new.inherited or tags_by_column_name(sources, names)).put_on(dataset.id, actor=actor)
    for policy in policies_by_column_name(sources, names) if new.policies is None else new.policies:
        policy.put_on(dataset.id)
    inherit_writers(dataset.id, [each.id for each in read])
    if (saved := new.saved) is None:
        theirs = {name.casefold() for __, name in saved_columns(read)}
        saved = {name: Saved() for name in names if name.casefold() in theirs}
    mark_saved(dataset.id, saved)


def _find_sources(new: NewObject, place: Placement, actor: Principal) -> list[Dataset]:
    datasets = placement.find_sources(new.sources, place.workspace, actor)
    if new.view_definition and not new.view_metadata:
        read = [_read_by_view(name, place, actor) for name in tables_of(new.view_definition)]
        if not set(datasets) <= set(read):
            raise Invalid(_("A view's sources are the tables of its own SQL."), field="provenance")
        datasets = read
    return datasets


def _read_by_view(name: tuple[str, ...], place: Placement, actor: Principal) -> Dataset:
    if dataset := placement.find_by_sql_name(name, place.schema, actor):
        return dataset
    why = _("The view reads {name}, but {workspace} has no such table or view.")
    why = why.format(name=".".join(name), workspace=place.workspace)
    raise Invalid(why, field="view_definition")


def _build_dataset(new: NewObject, place: Placement, sources: list[SourceDataset]) -> Dataset:
    producer = new.producer or ("view" if new.view_definition and not new.view_metadata else None)
    shape = new.shape.to_json() if new.shape else None
    if sources and not producer:
        raise Invalid(_("Sources need a producer."), field="provenance")
    provenance = provenance_for(producer, sources).as_metadata() if producer else {}
    return Dataset(
        id=new.id or uuid4(),
        project=place.project,
        schema=place.schema,
        name=new.name,
        kind=new.kind,
        storage_backend=new.substrate,
        tier=tier_for(new.name, new.tier, sources),
        shape=columns_of(view_schema(new.view_metadata)) if new.view_metadata else shape,
        view_definition=new.view_definition,
        metadata=new.metadata | provenance,
        row_count=0 if new.kind == Dataset.Kind.TABLE else None,
    )


def _insert(dataset: Dataset, new: NewObject, place: Placement, actor: Principal) -> None:
    # First, so that an attached estate's triggers can copy from it to the application's columns.
    birth = Birth.objects.create(
        dataset_id=dataset.id,
        satellite_id=uuid4() if new.satellite else None,
        actor=actor,
        created_by=new.created_by,
        description=new.description,
    )
    if birth.satellite_id:
        dataset.file = ProjectFile.objects.create(
            id=birth.satellite_id,
            project=place.project,
            parent=place.folder,
            name=new.name,
            kind=ProjectFile.Kind.DATASET,
            metadata=new.satellite_metadata,
        )
    dataset.save(force_insert=True)
    if new.description or new.owner:
        save_description(dataset, text=new.description, owner=new.owner)
    audit.record("born", dataset, actor=actor, kind=new.kind, substrate=new.substrate)


def _check_metadata(metadata: Json, field: str) -> None:
    """Refuses metadata that PostgreSQL cannot store, or that sets a key which the gate writes."""
    if not metadata:
        return
    text = orjson.dumps(metadata)
    if len(text) > MAX_METADATA_BYTES:
        why = _("Metadata is at most {limit} KiB of JSON.")
        raise Invalid(why.format(limit=MAX_METADATA_BYTES // 1024), field=field)
    if b"\\u0000" in text.replace(b"\\\\", b""):
        raise Invalid(_("Metadata cannot hold a NUL character."), field=field)
    for path in reserved_paths():
        if _occupies(metadata, path):
            why = _("Only the gate writes {path}. Leave it out.")
            raise Invalid(why.format(path=".".join(path)), field=field)


def reserved_paths() -> list[list[str]]:
    """Lists the metadata keys that the gate writes: provenance, and an attached estate's table."""
    mapping = Mapping.attached()
    paths = (["provenance"], mapping.provenance.path, mapping.iceberg.path)
    return [path for path in paths if path]


def _occupies(document: Any, path: Sequence[str]) -> bool:
    """Whether the document has a value at the path, or one in the way of it."""
    if not path or not isinstance(document, dict):
        return True
    return path[0] in document and _occupies(document[path[0]], path[1:])
