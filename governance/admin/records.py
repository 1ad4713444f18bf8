"""The tables behind the pages, in the admin. Nothing here can add, change or delete."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Model
from django.http import HttpRequest
from unfold.admin import ModelAdmin
from unfold.paginator import InfinitePaginator

from governance import models
from governance.admin.site import site


class Records(ModelAdmin):
    actions = None
    list_per_page = 50
    # Neither counts the rows, of which there may be millions.
    paginator = InfinitePaginator
    show_full_result_count = False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        """The admin filters by any column named in the URL, which would reveal a hidden one."""
        return lookup.partition("__")[0] in self.list_filter


def show(
    model: type[Model],
    columns: str,
    *,
    filters: str = "",
    search: str = "",
    order: str = "",
    hide: Sequence[str] = (),
) -> None:
    related = [name for name in columns.split() if model._meta.get_field(name).is_relation]
    site.register(
        model,
        Records,
        list_display=columns.split(),
        list_select_related=related,
        list_filter=filters.split(),
        search_fields=search.split(),
        ordering=order.split(),
        exclude=hide,
    )


def register_records() -> None:
    show(models.Workspace, "slug name created_at", search="slug name", order="slug")
    show(models.TenantWarehouse, "warehouse_name workspace key_prefix dedicated_storage")
    show(models.Project, "name workspace created_at", search="name")
    show(
        models.ProjectFile, "name kind project parent", filters="kind", search="name", order="name"
    )
    show(models.Catalog, "name workspace is_default", search="name")
    show(models.Schema, "name catalog is_default", search="name")
    show(models.Dataset, "name kind storage_backend tier status", filters="status", search="name")
    show(models.DatasetTransaction, "id dataset status committed_at", filters="status")
    show(models.DatasetRow, "id dataset position", hide=["data"])
    show(models.SyncLog, "id dataset status has_identity started_at", filters="status")
    show(models.Namespace, "schema levels")
    show(models.StagedTable, "dataset_name principal location expires_at", hide=["metadata_text"])
    show(models.ViewMetadata, "dataset metadata_location filed")
    show(models.Drop, "dataset actor purge dropped_at expires_at", order="-dropped_at")
    show(models.Binding, "dataset name location", search="location")
    show(models.Birth, "dataset actor born_at", order="-born_at")
    show(models.Stamp, "dataset previous decision stamped_at", order="-stamped_at")
    show(models.QuarantinedRow, "id dataset decision verdict", hide=["data", "original"])
    show(models.InheritedDataset, "dataset")
    show(models.PendingTable, "name dataset_id started_at")
    show(models.PendingCommit, "dataset operation started_at")

    show(models.Usage, "census level name total_objects total_bytes", filters="level", order="-id")
    show(models.FindingChange, "census finding opened", order="-id")
    show(models.CensusPart, "id census scope attempts")
    show(models.Manifest, "location data_files data_bytes used_at", search="location")
    show(models.RowCheck, "dataset kind checked_at", order="-checked_at")
    show(models.RelocatedTenant, "workspace started_at")
    show(models.Relocation, "source_location target_location decision started_at")
    show(models.FormerLocation, "location dataset left_at", search="location", order="-left_at")
    show(models.PurgedObject, "location reason state kept_until", filters="state reason")
    show(models.ExpiredFile, "location expired_at", search="location")
    show(models.RetentionRun, "requested_at state finished_at figures", order="-requested_at")
    show(models.RatchetReport, "repository reporter holds at", order="-at")
    show(models.Measurement, "at", order="-at")

    # A statement may quote a row.
    show(models.Query, "started_at principal engine state", order="-started_at", hide=["sql"])
    show(models.Equivalence, "at control candidate verdict", order="-at", hide=["sql", "because"])
    show(models.EngineChoice, "dataset engine")

    show(models.Installation, "phase took_over_at")
    show(models.Port, "name strict column_share description", order="name")
    show(models.ReadFlag, "id port dataset mode", filters="mode")
    show(models.WriteFlag, "id port dataset mode", filters="mode")
    show(models.Canary, "port moves share state verdict", filters="state", order="-started_at")
    show(models.Observation, "at port dataset served_from outcome", filters="outcome", order="-at")
    show(models.Replay, "requested_at port state reads errors", order="-requested_at")
    show(models.MovedMirror, "port dataset")
    show(models.Mirror, "dataset method rows_copied synced_at", order="-synced_at")
    show(models.SyncRequest, "dataset requested_at not_before failures")

    show(
        models.Principal, "name kind role is_active", search="name", order="name", hide=["password"]
    )
    show(models.Identity, "principal issuer subject asserted_at", search="subject")
    show(models.Grant, "privilege principal workspace scope", filters="privilege")
    show(models.ApiToken, "name principal expires_at revoked_at", hide=["digest"])
    show(models.Lease, "holder privilege created_at ends_at ending", order="-created_at")
    show(models.LeasedObject, "lease dataset expires_at problem", hide=["ciphertext"])
    show(models.Notice, "at kind title", filters="kind", order="-at")
    show(models.Delivery, "notice destination state attempts error", filters="state")
    show(models.Heartbeat, "of at")
    show(models.Restore, "at knows_until settled_at", order="-at")
    show(models.ReportedKey, "service fingerprint scope works reported_at")

    # A filter here would read every row for its choices. Their own pages have filters.
    show(models.AccessEvent, "at principal action dataset outcome", order="-at")
    show(models.AuditRecord, "at actor action subject_type subject", order="-at")
