"""Creates the installation, tenants, catalogs and schemas."""

import re
from contextlib import suppress

from django.conf import settings
from django.db import transaction

from governance import locks
from governance.access import audit
from governance.access.privileges import Securable, require, require_owner
from governance.datasets.placement import check_name
from governance.datasets.warehouses import serve_from
from governance.models import (
    Catalog,
    InheritedDataset,
    Installation,
    Phase,
    Principal,
    Privilege,
    Project,
    Schema,
    TenantWarehouse,
    Workspace,
)
from governance.refusals import Invalid, NameTaken
from storage.catalog import open_catalog_as_admin
from storage.errors import StorageError
from storage.messages import _

SLUG = re.compile(r"[a-z][a-z0-9-]{0,62}")


@transaction.atomic
def take_over(phase: Phase) -> Installation:
    """Starts governing, with the shared warehouse that the catalog has or a new one."""
    catalog = open_catalog_as_admin()
    known = {warehouse.name: warehouse for warehouse in catalog.warehouses()}
    name = settings.SHARED_WAREHOUSE
    if name not in known and not catalog.makes_warehouses:
        why = _(
            "The catalog shows no warehouse {name}, and Carbon cannot create one there. Set "
            "CARBON_SHARED_WAREHOUSE to one that it has: see docs/reference/upstream-catalogs.md."
        )
        raise Invalid(why.format(name=name))
    shared = known.get(name) or catalog.create_warehouse(name, settings.SHARED_PREFIX)
    serve_from(shared, catalog)
    installation = Installation.objects.create(phase=phase, shared_warehouse_id=shared.id)
    InheritedDataset.note_all()
    audit.record("took-over", installation, actor=Principal.system())
    return installation


@transaction.atomic
def create_tenant(slug: str, name: str, *, dedicated: bool = True, actor: Principal) -> Workspace:
    """Creates a workspace, with its warehouse, registry row, project and default schema."""
    require_owner(actor, _("create a tenant"))
    if not SLUG.fullmatch(slug):
        raise Invalid(_("Use up to 63 of a-z, 0-9 and -, starting with a letter."), field="slug")
    check_name(name)
    locks.transaction_lock(locks.Lock.WORKSPACE, slug)
    if Workspace.objects.filter(slug=slug).exists():
        raise NameTaken(_("There is already a tenant {slug}.").format(slug=slug), field="slug")
    workspace = Workspace.objects.create(slug=slug, name=name)
    Project.objects.create(workspace=workspace, name="Default")
    main = Catalog.objects.create(workspace=workspace, name="main", is_default=True)
    Schema.objects.create(catalog=main, name="default", is_default=True)
    catalog = open_catalog_as_admin()
    if not catalog.makes_warehouses:
        if dedicated:
            why = _(
                "Carbon cannot create a warehouse in this catalog, so a new tenant must keep "
                "its bytes in the shared one."
            )
            raise Invalid(why, field="dedicated")
        audit.record("created", workspace, actor=actor)
        return workspace
    # A crash from here on leaves an empty warehouse, which the census reports as unregistered.
    folder = f"w_{workspace.id.hex}"
    warehouse = catalog.create_warehouse(folder, f"{settings.TENANT_PREFIX}{folder}/")
    try:
        serve_from(warehouse, catalog)
        TenantWarehouse.objects.create(
            workspace=workspace,
            warehouse_id=warehouse.id,
            warehouse_name=warehouse.name,
            key_prefix=warehouse.key_prefix,
            dedicated_storage=dedicated,
        )
        audit.record("created", workspace, actor=actor, key_prefix=warehouse.key_prefix)
    except Exception:
        with suppress(StorageError):
            catalog.delete_warehouse(warehouse.id)
        raise
    return workspace


@transaction.atomic
def create_catalog(workspace: Workspace, name: str, *, actor: Principal) -> Catalog:
    _claim(name, workspace, actor)
    if workspace.catalogs.filter(name__iexact=name).exists():
        why = _("{workspace} already has a catalog {name}.")
        raise NameTaken(why.format(workspace=workspace, name=name), field="name")
    catalog = Catalog.objects.create(workspace=workspace, name=name)
    audit.record("created", catalog, actor=actor)
    return catalog


@transaction.atomic
def create_schema(
    catalog: Catalog, name: str, *, parent: Schema | None = None, actor: Principal
) -> Schema:
    """Creates a schema. Beneath a parent, it is CREATE on the parent that is needed."""
    locks.transaction_lock(locks.Lock.CHILDREN, catalog.id)
    _claim(name, parent or catalog, actor)
    if catalog.schemas.filter(name__iexact=name).exists():
        why = _("{catalog} already has a schema {name}.")
        raise NameTaken(why.format(catalog=catalog, name=name), field="name")
    schema = Schema.objects.create(catalog=catalog, name=name)
    audit.record("created", schema, actor=actor)
    return schema


def _claim(name: str, parent: Securable, actor: Principal) -> None:
    if not actor.is_owner:
        require(actor, Privilege.CREATE, parent)
    check_name(name)
    locks.transaction_lock(locks.Lock.CHILDREN, parent.id)
