"""Decisions that make ownerless or misplaced catalog tables a tenant's datasets, or undo that."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Annotated, Any
from uuid import UUID, uuid5

from django.db import transaction
from pydantic import Field

from governance.access import audit
from governance.census.planes import Planes
from governance.datasets import placement
from governance.datasets.commits import lock_for_write
from governance.datasets.drops import disown
from governance.datasets.locations import TableOwners, occupant_of
from governance.datasets.warehouses import warehouse_for_birth
from governance.decisions.kind import Choices, Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.undo import Undo
from governance.door.routing import DatasetFacts, route
from governance.gate.births import NewObject, create_object
from governance.gate.layout import undeclared
from governance.gate.registration import Adopted
from governance.i18n import plural
from governance.maintenance.base_kinds import OnTables, Slug, tenant_slugs
from governance.maintenance.parallel_steps import Step, run_steps
from governance.maintenance.relocation import move_dataset, move_unlinked_table, moves_of
from governance.maintenance.table_locks import dataset_id_at, lock_location
from governance.maintenance.tenant_storage import TenantStorage
from governance.models import AuditRecord, Dataset, Decision, Phase, Principal, Substrate
from governance.models.routing import Installation
from governance.models.tenants import Schema, TenantWarehouse, Workspace
from governance.refusals import Conflict, Invalid, WarehouseDrift
from storage.catalog import LoadedTable, TableRef
from storage.messages import _

# In the evidence, of a table with no dataset, and of a pair. Of any other table: its dataset's id.
NOBODYS, EXPOSED = _("nobody's"), _("to be exposed")


@dataclass(frozen=True)
class Adoptee:
    table: LoadedTable
    dataset_id: UUID | None  # Of a table that only has to move.
    name: str
    moves: bool


class AdoptTable(OnTables, frozen=True):
    __doc__ = _(
        "Makes unlinked or misplaced tables datasets of a tenant, moving them into its bounds."
    )
    kind = "adopt-table"
    label = _("Make stray tables a tenant's datasets")
    undone_in_parts = True

    workspace: Slug
    name: Annotated[Text | None, Field(description=_("For one table. By default, its own."))] = None
    catalog: Annotated[Text | None, Field(description=_("By default, the tenant's."))] = None
    schema_name: Annotated[Text | None, Field(description=_("By default, the catalog's."))] = None

    @classmethod
    def choices(cls) -> Choices:
        return super().choices() | {"workspace": tenant_slugs()}

    def title(self) -> str:
        tables = _("the tables of {warehouse}").format(warehouse=self.warehouse)
        tables = self.name or (plural(len(self.tables), "table") if self.tables else tables)
        return _("Adopt {tables} into {workspace}").format(tables=tables, workspace=self.workspace)

    def validate_proposal(self) -> None:
        self.require_a_choice()
        adoptees = self.adoptees(TenantStorage.find(self.workspace))
        if not adoptees:
            raise Invalid(_("No table there is left to adopt."), field="params.warehouse")
        if self.name and (len(adoptees) > 1 or adoptees[0].dataset_id):
            raise Invalid(_("A name is for one table that has no dataset."), field="params.name")
        for each in adoptees:
            placement.check_name(each.name, "params.name")

    def adoptees(self, tenant: TenantStorage) -> list[Adoptee]:
        tables, owners, adoptees = list(self.chosen()), TableOwners(), []
        for table in tables:
            owner, moves = owners.owner_of(table), _misplaced(table.ref, table.location, tenant)
            if owners.is_unlinked(table):
                adoptees.append(Adoptee(table, None, self.name or table.ref.name, moves))
            elif owner and moves and owner.workspace_id == tenant.workspace.id:
                adoptees.append(Adoptee(table, owner.dataset_id, owner.name, moves))
            elif self.tables:
                whose = _("a new dataset")
                if owner and owner.workspace_id:
                    other = Workspace.objects.get(id=owner.workspace_id)
                    whose = _("{name} in {workspace}").format(name=owner.name, workspace=other)
                why = _("{table} is the table of {owner}.")
                raise Invalid(why.format(table=str(table.ref), owner=whose), field="params.tables")
        return adoptees

    def target_schema(self, workspace: Workspace) -> Schema:
        return placement.find_place(workspace, catalog=self.catalog, schema=self.schema_name).schema

    def plan(self) -> Plan:
        tenant = TenantStorage.find(self.workspace)
        adoptees, schema = self.adoptees(tenant), self.target_schema(tenant.workspace)
        born = [each for each in adoptees if each.dataset_id is None]
        exposed, latent = _exposure(born)
        phase, free = Installation.current_phase(), _("{catalog}.{schema} has none of them.")
        guards = [
            Guard.that(
                _("Phase P0"),
                not born or phase.reached(Phase.P0),
                yes=_("The phase is {phase}.").format(phase=phase),
                no=_("The database accepts iceberg only from P0. Enter it first."),
            ),
            _warehouse_guard(tenant),
            Guard.clear_of(
                _("The names are free"),
                _taken([each.name for each in born], schema),
                yes=free.format(catalog=schema.catalog, schema=schema),
                no=_("Adopt these one at a time, each with another name"),
            ),
        ]
        moving = sum(each.moves for each in adoptees)
        changes = [change for each in adoptees for change in _changes(each, schema)]
        evidence = {each.table.location: str(each.dataset_id or NOBODYS) for each in adoptees}
        for name, port in exposed:
            note = _("via {port}").format(port=port)
            changes.append(Change(action="expose", subject=name, note=note))
            evidence[_("{dataset} via {port}").format(dataset=name, port=port)] = EXPOSED
        summary = _(
            "{natives} will be born in {workspace}, and {tables} moved into its bounds. Old "
            "bytes stay until a purge."
        )
        natives, tables = plural(len(born), "native"), plural(moving, "table")
        preview = Preview(
            summary=summary.format(natives=natives, workspace=self.workspace, tables=tables),
            changes=changes,
            harms=list(_harms(tenant, born, len(exposed), latent)),
            figures={"adopted": len(born), "moved": moving, "exposed": len(exposed)},
            recommendation="review" if exposed else "approve",
            advice=_("Put those ports under the column first.") if exposed else "",
            evidence=evidence,
        )
        return Plan(guards=guards, preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        """Works from what the approver was shown, which a restart half way must not change."""
        tenant, steps = TenantStorage.find(self.workspace), dict[str, Step]()
        to = warehouse_for_birth(tenant.workspace)
        for location, whose in decision.preview["evidence"].items():
            if whose == NOBODYS:
                steps[location] = partial(self._adopt, location, tenant, decision, actor)
            elif whose != EXPOSED:
                steps[location] = partial(move_dataset, UUID(whose), to, decision)
        run_steps(decision, steps)
        return {"adopted": len(_adopted_by(decision)), "moved": moves_of(decision).count()}

    def _adopt(
        self, location: str, tenant: TenantStorage, decision: Decision, actor: Principal
    ) -> None:
        moved = moves_of(decision).filter(location=location)
        with lock_location(location):
            table = occupant_of(location)
            if not moved.exists() and table and _misplaced(table.ref, location, tenant):
                if dataset_id_at(location):
                    raise Conflict(_("Another decision has adopted it."))
                move_unlinked_table(table, warehouse_for_birth(tenant.workspace), decision)
            now = moved.values_list("moved_to", flat=True).first() or location
            with lock_location(now), transaction.atomic():
                if _adopted_by(decision, now):
                    return
                if (arrived := occupant_of(now)) is None or arrived.dropped or arrived.moved:
                    raise Conflict(_("It has been dropped or moved since the approval."))
                schema, name = self.target_schema(tenant.workspace), _name_shown(decision, location)
                new_id, origin = _new_id(arrived.uuid), Adopted(arrived.ref)
                new = NewObject.within(schema, name, id=new_id, origin=origin)
                dataset = create_object(new, actor=actor)
                audit.record("adopted", dataset, actor=actor, was=location, decision=decision.id)

    def inverse(self, decision: Decision) -> Kind | None:
        return DisownTable(decision=decision.id) if _adopted_by(decision) else None


def _misplaced(ref: TableRef, location: str, tenant: TenantStorage) -> bool:
    """Whether it must move. A tenant that is leaving the shared warehouse takes no more there."""
    homes = {tenant.row.warehouse_id}
    if not tenant.is_relocated:
        homes.add(tenant.shared.id)
    unserved = ref.warehouse_id == tenant.row.warehouse_id and tenant.registration.missing_grant
    return ref.warehouse_id not in homes or not tenant.bounds.admit(location) or bool(unserved)


def _name_shown(decision: Decision, location: str) -> str:
    lines = map(Change.model_validate, decision.preview["changes"])
    return next(c.subject for c in lines if (c.action, c.before) == ("adopt", location))


def _new_id(table_uuid: UUID) -> UUID:
    """Derives the dataset's id, which the preview must know since a canary routes by it."""
    ids = (uuid5(table_uuid, str(number)) for number in count())
    return next(each for each in ids if not Dataset.objects.filter(id=each).exists())


def _warehouse_guard(tenant: TenantStorage) -> Guard:
    name = _("The tenant's warehouse is sound")
    try:
        prefix = warehouse_for_birth(tenant.workspace).key_prefix
    except WarehouseDrift as drift:
        return Guard.failing(name, drift.detail)
    detail = _("What has to move goes to {prefix}.").format(prefix=prefix)
    return Guard(name=name, passed=True, detail=detail)


def _taken(names: list[str], schema: Schema) -> list[str]:
    there = schema.datasets.live().values_list("name", flat=True)
    uses = Counter(name.casefold() for name in (*names, *there))
    return [name for name in names if uses[name.casefold()] > 1]


def _exposure(born: list[Adoptee]) -> tuple[list[tuple[str, str]], int]:
    """The pairs that will be exposed, and how many will be latent."""
    planes, exposed, latent = Planes(), [], 0
    synced = not planes.installation.current_phase().reached(Phase.P4)
    for each in born:
        facts = DatasetFacts(_new_id(each.table.uuid), Substrate.ICEBERG, True, synced, synced)
        for port in planes.ports:
            chosen = route(facts, port, planes.flags)
            exposed += [(each.name, port.name)] if chosen.exposed else []
            latent += chosen.latent
    return exposed, latent


def _changes(adoptee: Adoptee, schema: Schema) -> Iterator[Change]:
    line = partial(Change, subject=adoptee.name, before=adoptee.table.location)
    if adoptee.moves:
        yield line(action="move", object=adoptee.dataset_id)
    if adoptee.dataset_id is None:
        note = _("It gets the default layout.") if "layout" in undeclared(adoptee.table) else ""
        yield line(action="adopt", after=f"{schema.catalog}.{schema}", note=note)


def _harms(tenant: TenantStorage, born: list[Adoptee], exposed: int, latent: int) -> Iterator[str]:
    if born:
        harm = _("Whoever may read {workspace}'s rows can read these, whoever wrote them.")
        yield harm.format(workspace=tenant.workspace)
    sources = {each.table.ref.warehouse_id for each in born} - {tenant.row.warehouse_id}
    for other in TenantWarehouse.objects.filter(warehouse_id__in=sources):
        yield _("Some are taken from the warehouse of {tenant}.").format(tenant=other.workspace)
    if exposed:
        yield _(
            "{pairs} will be exposed: a port under flags will route the new native to "
            "PostgreSQL, and its reads will be refused."
        ).format(pairs=plural(exposed, "pair"))
    if latent:
        harm = _("{pairs} will be latent: an outage of Iceberg will be an error.")
        yield harm.format(pairs=plural(latent, "pair"))


class DisownTable(Undo, frozen=True):
    __doc__ = _(
        "Takes back an adopt-table: its datasets are deleted, and their tables stay as nobody's."
    )
    kind = "disown-table"
    label = _("Take back an adoption of tables")
    takes_back = AdoptTable.kind

    def lock(self) -> None:
        for dataset in _adopted_by(self.original()):
            lock_for_write(dataset.id)

    def plan(self) -> Plan:
        datasets = _adopted_by(self.original())
        guard = Guard.clear_of(
            _("None has been written to"),
            [each.name for each in datasets if each.transactions.count() > 1],
            yes=_("Each table is as it was adopted."),
            no=_("These hold the tenant's work now, so drop them as datasets instead"),
        )
        preview = Preview(
            summary=_(
                "{datasets} will be deleted. No byte is, and a table that was moved stays where it "
                "is."
            ).format(datasets=plural(len(datasets), "dataset")),
            changes=[Change.to(each, "disown", note=each.binding.location) for each in datasets],
            harms=[_("Whoever reads them will get 404.")] if datasets else [],
            evidence={each.handle: _("adopted") for each in datasets},
        )
        return Plan(guards=[guard], preview=preview.unless_idle())

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        datasets = _adopted_by(self.original())
        for dataset in datasets:
            disown(dataset, decision=decision, actor=actor)
        return {"disowned": len(datasets)}


def _adopted_by(decision: Decision, location: str | None = None) -> list[Dataset]:
    records = AuditRecord.objects.filter(action="adopted", detail__decision=str(decision.id))
    datasets = Dataset.objects.live().with_related().filter(binding__isnull=False)
    if location:
        datasets = datasets.filter(binding__location=location)
    ids = list(records.values_list("subject_id", flat=True))
    return list(datasets.filter(id__in=ids).order_by("id"))
