"""The lists of who did what: the audit log, access events and leases."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from unfold.admin import TabularInline

from governance.access.access_history import changing_access_to, datasets_called
from governance.access.audit_sentences import tell
from governance.access.places import full_name
from governance.admin import timelines
from governance.admin.base import ConsoleChangeList, ReadOnlyAdmin
from governance.admin.columns import (
    DASH,
    column,
    csv_columns,
    dataset_column,
    link_column,
    template_column,
)
from governance.admin.filters import (
    DatasetFilter,
    FieldFilter,
    by_name_or_id,
    choice_filter,
    field_filter,
    period_filters,
    tenant_filter,
)
from governance.admin.forms import translated_choices
from governance.admin.shortcuts import Request
from governance.admin.site import site
from governance.i18n import translated
from governance.models import AccessEvent, AuditRecord, EstateMessage, Lease, LeasedObject
from governance.templatetags.console import ago, badge, timestamp

MAX_NAMED = 5
WHEN = column(_("When (UTC)"), "at", timestamp, "quiet nowrap", sortable=True)


class AboutFilter(FieldFilter):
    """Keeps the records that an object's timeline would show."""

    title = _("About (id)")
    parameter_name = "about"
    form_field = forms.UUIDField

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        for model in timelines.ROUTES:
            if subject := model._default_manager.filter(pk=str(self.value())).first():
                return timelines.about(subject, queryset)
        return queryset.filter(subject_id=str(self.value()))


class AccessFilter(FieldFilter):
    title = _("Access to the dataset")
    parameter_name = "access"

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(changing_access_to(datasets_called(str(self.value()))))


@admin.register(AuditRecord, site=site)
class AuditRecordAdmin(ReadOnlyAdmin):
    title = _("Audit log")
    list_display = (
        WHEN,
        template_column(
            _("What happened"), "auditrecord/subject", "name breaks", value=timelines.url_of
        ),
        link_column(_("Actor"), "actor", "principal", "actor_id", "nowrap", sortable=False),
    )
    list_filter = (
        AccessFilter,
        field_filter("actor", _("Actor"), "actor__name"),
        field_filter("action", _("Action"), "action__icontains"),
        AboutFilter,
        *period_filters("at"),
    )
    list_select_related = ("actor",)
    search_fields = ("subject", "detail__place", "detail__principal")
    ordering = ("-at", "id")
    csv_columns = csv_columns(
        "at", "actor", "action", "subject_type", "subject", "subject_id", "detail", "sentence"
    )

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        """A dataset's name also finds what changed access to it from elsewhere."""
        if not search_term:
            return queryset, False
        named = by_name_or_id(search_term, self.search_fields, "pk")
        return queryset.filter(named | changing_access_to(datasets_called(search_term))), False

    def get_list_context(self, request: Request, changelist: ConsoleChangeList) -> dict[str, Any]:
        asked = changelist.form.cleaned_data.get("access")
        found = list(datasets_called(asked).with_related()[: MAX_NAMED + 1]) if asked else []
        return {
            "accessed": sorted(map(full_name, found[:MAX_NAMED])),
            "more": len(found) > MAX_NAMED,
        }

    def with_details(self, objects: list[AuditRecord]) -> list[AuditRecord]:
        return tell(objects)


@admin.register(AccessEvent, site=site)
class AccessEventAdmin(ReadOnlyAdmin):
    title = _("Access events")
    list_display = (
        WHEN,
        column(_("Principal"), "principal", css="nowrap name"),
        template_column(_("Action"), "accessevent/action"),
        template_column(_("Dataset"), "accessevent/dataset"),
        column(_("Outcome"), "outcome", badge),
        template_column(_("Detail"), "accessevent/detail", "quiet breaks long"),
    )
    list_filter = (
        tenant_filter("workspace"),
        DatasetFilter,
        field_filter("principal", _("Principal")),
        choice_filter(
            "action", _("Action"), translated_choices(["vend", "sign", "lease", "renew", "collect"])
        ),
        choice_filter("outcome", _("Outcome"), translated_choices(["granted", "refused"])),
        *period_filters("at"),
    )
    list_select_related = ("workspace", "dataset")
    ordering = ("-at", "id")
    csv_columns = csv_columns(
        *("at", "principal", "action", "privilege", "outcome", "location", "expires_at"),
        *("detail", "dataset_id"),
        dataset="dataset__name",
        tenant="workspace__slug",
    )

    def with_details(self, objects: list[AccessEvent]) -> list[AccessEvent]:
        details = [each.detail for each in objects if isinstance(each.detail.get("reason"), str)]
        messages = EstateMessage.find_all(each["reason"] for each in details)
        for each in details:
            each["reason"] = messages[each["reason"]]
        return objects


class LeasedObjectInline(TabularInline):
    model = LeasedObject
    verbose_name_plural = _("Datasets")
    fields = readonly_fields = (
        dataset_column("access"),
        column(_("Expires"), "expires_at", ago),
        column(_("Last error"), "problem", lambda problem: translated(problem or DASH)),
    )


@admin.register(Lease, site=site)
class LeaseAdmin(ReadOnlyAdmin):
    title = _("Leases")
    list_display = fields = readonly_fields = (
        link_column(_("Principal"), "holder__name", "lease", css="name"),
        column(_("Privilege"), "privilege", css="mono"),
        column(_("State"), "ending", lambda ending: badge(ending or "active")),
        column(_("Started"), "created_at", ago, "quiet", sortable=True),
        column(_("Expires"), "ends_at", ago, "quiet", sortable=True),
    )
    list_select_related = ("holder",)
    search_fields = ("holder__name",)
    ordering = ("-created_at",)
    inlines = (LeasedObjectInline,)
    csv_columns = csv_columns(
        "id", "holder", "privilege", "created_at", "ends_at", "ended_at", "ending"
    )
