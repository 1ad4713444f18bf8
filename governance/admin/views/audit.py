"""Every change that Carbon made, and who asked for it."""

from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpResponseBase
from django.utils.translation import gettext_lazy as _
from django_filters import CharFilter, FilterSet, UUIDFilter

from governance.admin import timelines
from governance.admin.exports import exported, named
from governance.admin.fields import moment_filter, search_filter
from governance.admin.frame import Request, listing, render
from governance.admin.titles import subjects_of
from governance.models import AuditRecord

COLUMNS = named("at", "actor", "action", "subject_type", "subject", "subject_id", "detail")


class AuditFilters(FilterSet):
    q = search_filter("subject")
    actor = CharFilter("actor__name", "iexact", label=_("Actor"))
    action = CharFilter(label=_("Action"), lookup_expr="icontains")
    about = UUIDFilter(label=_("About (id)"), method="by_subject")
    since = moment_filter(_("From (UTC)"), "at", "gte")
    until = moment_filter(_("Before (UTC)"), "at", "lt")

    def by_subject(
        self, records: QuerySet[AuditRecord], name: str, pk: UUID
    ) -> QuerySet[AuditRecord]:
        """All that its timeline would show."""
        for model in timelines.ROUTES:
            if subject := model._default_manager.filter(pk=pk).first():
                return timelines.about(subject, records)
        return records.filter(subject_id=str(pk))


def index(request: Request) -> HttpResponseBase:
    records = AuditRecord.objects.select_related("actor").order_by("-at", "id")
    shown = listing(request, AuditFilters, records)
    page = list(shown["page"])
    lines = zip(page, subjects_of(page), map(timelines.url_of, page), strict=True)
    return exported(request, shown, COLUMNS) or render(
        request, "access/audit", _("Audit log"), lines=lines, **shown
    )
