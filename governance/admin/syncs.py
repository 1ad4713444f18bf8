"""The sync log, and the transactions that its rows copy to Iceberg."""

from typing import Any
from uuid import UUID

from django.contrib import admin
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from unfold.admin import TabularInline

from governance.admin.base import ReadOnlyAdmin, proposal_action
from governance.admin.columns import DASH, column, csv_columns, dataset_column, link, value_at
from governance.admin.filters import DatasetFilter, choice_filter, period_filters, tenant_filter
from governance.admin.shortcuts import Request
from governance.admin.site import site
from governance.i18n import translated
from governance.models import DatasetTransaction, EstateMessage, SyncLog
from governance.templatetags.console import ago, badge, cell, timestamp
from governance.templatetags.prose import estate_prose

SYNC_COLUMNS = (
    column(_("Started (UTC)"), "started_at", timestamp, "quiet nowrap", sortable=True),
    column(_("Status"), "status", badge),
    column(_("Row identity"), "has_identity", lambda kept: _("kept") if kept else DASH),
    column(_("Finished"), "finished_at", ago, "quiet"),
)


def _as_code(metadata: object) -> str:
    return format_html("<code>{}</code>", cell(metadata)) if metadata else DASH


def _transaction_link(pk: UUID) -> str:
    return link(pk.hex[:8], reverse("console:transaction", args=[pk]))


class WriteHistoryAdmin(ReadOnlyAdmin):
    search_fields = ("dataset__name",)

    def get_queryset(self, request: Request) -> Any:
        """Prefetches: a join would be made for every row, before the sort picks a page."""
        return self.model.objects.prefetch_related("dataset")


@admin.register(SyncLog, site=site)
class SyncLogAdmin(WriteHistoryAdmin):
    title = _("Sync log")
    search_id = "transaction__id"
    list_display = (
        dataset_column("route", css="name"),
        column(_("Transaction"), "transaction_id", _transaction_link, "mono"),
        *SYNC_COLUMNS,
        column(_("Error"), "error", lambda error: translated(error or DASH)[:300], "breaks long"),
    )
    list_filter = (
        "status",
        choice_filter(
            "identity", _("Row identity"), [("1", _("kept")), ("0", _("not kept"))], "has_identity"
        ),
        tenant_filter("dataset__project__workspace"),
        DatasetFilter,
        *period_filters("started_at"),
    )
    ordering = ("-started_at",)
    actions = (
        proposal_action("close-sync", _("Close the stuck sync"), object="dataset_id"),
        proposal_action("recopy-mirror", _("Copy it again"), object="dataset_id"),
    )
    csv_columns = csv_columns(
        *("id", "dataset_id", "transaction_id", "status", "has_identity"),
        *("started_at", "finished_at", "error"),
        dataset="dataset__name",
    )

    def with_details(self, objects: list[SyncLog]) -> list[SyncLog]:
        messages = EstateMessage.find_all(each.error for each in objects if each.error)
        for each in objects:
            each.error = each.error and messages[each.error]
        return objects


class SyncInline(TabularInline):
    model = SyncLog
    verbose_name_plural = _("Sync to Iceberg")
    fields = readonly_fields = (*SYNC_COLUMNS, column(_("Error"), "error", estate_prose))
    ordering = ("-started_at",)


@admin.register(DatasetTransaction, site=site)
class TransactionAdmin(WriteHistoryAdmin):
    title = _("Transactions")
    list_display = fields = readonly_fields = (
        dataset_column("writes", css="name"),
        column(_("Transaction"), "id", _transaction_link, "mono"),
        column(_("Started (UTC)"), "created_at", timestamp, "quiet nowrap", sortable=True),
        column(_("Status"), "status", badge),
        column(_("Committed"), "committed_at", ago, "quiet"),
        column(_("Metadata"), "metadata", _as_code, "breaks long"),
    )
    list_filter = ("status", DatasetFilter, *period_filters("created_at"))
    ordering = ("-created_at",)
    inlines = (SyncInline,)
    csv_columns = csv_columns(
        *("id", "dataset_id", "status", "created_at", "committed_at", "metadata"),
        dataset="dataset__name",
    )

    def get_heading(self, row: DatasetTransaction) -> str:
        names = {
            "dataset": value_at(row, "dataset") or _("(gone)"),
            "at": timestamp(row.created_at),
        }
        return _("Write to %(dataset)s at %(at)s UTC") % names
