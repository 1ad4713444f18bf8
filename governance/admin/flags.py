"""The lists of read flags and of write flags."""

from typing import Any

from django.contrib import admin
from django.db.models import F
from django.utils.translation import gettext_lazy as _

from governance.admin.base import ReadOnlyAdmin, one_row_action
from governance.admin.columns import column, csv_columns, dataset_column
from governance.admin.filters import DatasetFilter, choice_filter, tenant_filter
from governance.admin.forms import raw_choices
from governance.admin.shortcuts import propose_url
from governance.admin.site import site
from governance.models import ReadFlag, ReadMode, WriteFlag, WriteMode

BY_DATASET = (tenant_filter("dataset__project__workspace"), DatasetFilter)


def _flag_actions(kind: str) -> tuple[Any, ...]:
    def proposal(flag: ReadFlag | WriteFlag, mode: str) -> str:
        return propose_url(kind, port=flag.port, object=flag.dataset_id, mode=mode)

    return (
        one_row_action("change_mode", _("Change its mode"), lambda flag: proposal(flag, "")),
        one_row_action("unset", _("Unset it"), lambda flag: proposal(flag, "unset")),
    )


class FlagAdmin(ReadOnlyAdmin):
    list_display = (
        dataset_column("route", _("every dataset"), "name"),
        column(_("Tenant"), "dataset__project__workspace__slug", sortable=True),
        column(_("Port"), "port", lambda port: port or _("every port"), sortable=True),
        column(_("Mode"), "mode", css="mono", sortable=True),
    )
    list_select_related = ("dataset__project__workspace",)
    search_fields = ("port", "dataset__name")
    ordering = (F("dataset__name").asc(nulls_first=True), F("port").asc(nulls_first=True))
    csv_columns = csv_columns(
        *("port", "mode", "dataset_id"),
        dataset="dataset__name",
        tenant="dataset__project__workspace__slug",
    )


@admin.register(ReadFlag, site=site)
class ReadFlagAdmin(FlagAdmin):
    title = _("Read flags")
    list_filter = (choice_filter("mode", _("Mode"), raw_choices(ReadMode)), *BY_DATASET)
    actions = _flag_actions("set-read-flag")


@admin.register(WriteFlag, site=site)
class WriteFlagAdmin(FlagAdmin):
    title = _("Write flags")
    list_filter = (choice_filter("mode", _("Mode"), raw_choices(WriteMode)), *BY_DATASET)
    actions = _flag_actions("set-write-flag")
