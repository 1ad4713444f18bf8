"""Estate tables that say where a dataset belongs: its tenant, project and coordinate."""

from django.db import models
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from governance.models.base import LOOSE, Identified


class Workspace(Identified):
    slug = models.TextField(_("slug"))
    name = models.TextField(_("name"))
    created_at = models.DateTimeField(_("created at"), db_default=Now())

    class Meta:
        verbose_name, verbose_name_plural = _("tenant"), _("tenants")
        managed = False
        db_table = "workspaces"

    def __str__(self) -> str:
        return self.slug


class TenantWarehouse(Identified):
    """The registry: what the database says about a tenant's warehouse. The catalog may differ."""

    workspace = models.OneToOneField(
        Workspace, verbose_name=_("tenant"), related_name="registry", **LOOSE
    )
    warehouse_id = models.UUIDField(_("warehouse id"))
    warehouse_name = models.TextField(_("warehouse name"))
    key_prefix = models.TextField(_("key prefix"))
    dedicated_storage = models.BooleanField(_("dedicated storage"), db_default=False)

    class Meta:
        verbose_name, verbose_name_plural = _("registry row"), _("registry rows")
        managed = False
        db_table = "tenant_warehouses"

    def __str__(self) -> str:
        return self.warehouse_name


class Project(Identified):
    workspace = models.ForeignKey(Workspace, related_name="projects", **LOOSE)
    name = models.TextField()
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        managed = False
        db_table = "projects"

    def __str__(self) -> str:
        return self.name


class ProjectFile(Identified):
    """A node of the authoring tree. A dataset's node is its satellite."""

    class Kind(models.TextChoices):
        FOLDER = "folder", _("Folder")
        DATASET = "dataset", _("Dataset")

    project = models.ForeignKey(Project, related_name="files", **LOOSE)
    parent = models.ForeignKey("self", null=True, related_name="children", **LOOSE)
    name = models.TextField()
    kind = models.TextField(choices=Kind)
    metadata = models.JSONField(db_default={})
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        managed = False
        db_table = "project_files"

    def __str__(self) -> str:
        return self.name


class Catalog(Identified):
    workspace = models.ForeignKey(Workspace, related_name="catalogs", **LOOSE)
    name = models.TextField()
    is_default = models.BooleanField(db_default=False)

    class Meta:
        managed = False
        db_table = "catalogs"

    def __str__(self) -> str:
        return self.name


class Schema(Identified):
    catalog = models.ForeignKey(Catalog, related_name="schemas", **LOOSE)
    name = models.TextField()
    is_default = models.BooleanField(db_default=False)

    class Meta:
        managed = False
        db_table = "schemas"

    def __str__(self) -> str:
        return self.name
