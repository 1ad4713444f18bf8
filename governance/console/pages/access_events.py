"""Every credential and signature that was handed out or refused."""

from uuid import UUID

from django import forms
from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils.translation import gettext_lazy as _
from django_filters import CharFilter, DateTimeFilter, FilterSet

from governance.console.fields import choice_filter, tenant_filter
from governance.console.frame import Request, listing, render
from governance.models import AccessEvent

MOMENT = forms.DateTimeInput({"type": "datetime-local"})


class EventFilters(FilterSet):
    tenant = tenant_filter("workspace")
    dataset = CharFilter(label=_("Dataset"), method="by_dataset")
    principal = CharFilter(label=_("Principal"), lookup_expr="icontains")
    action = choice_filter(_("Action"), ["vend", "sign", "lease", "renew", "collect"])
    outcome = choice_filter(_("Outcome"), ["granted", "refused"])
    since = DateTimeFilter("at", "gte", label=_("From (UTC)"), widget=MOMENT)
    until = DateTimeFilter("at", "lt", label=_("Before (UTC)"), widget=MOMENT)

    def by_dataset(
        self, events: QuerySet[AccessEvent], name: str, text: str
    ) -> QuerySet[AccessEvent]:
        """By its id, or by part of its name."""
        try:
            return events.filter(dataset=UUID(text))
        except ValueError:
            return events.filter(dataset__name__icontains=text)


def index(request: Request) -> HttpResponse:
    events = AccessEvent.objects.select_related("workspace", "dataset").order_by("-at", "id")
    shown = listing(request, EventFilters, events)
    return render(request, "access/events", _("Access events"), **shown)
