"""Every credential and signature that was handed out or refused."""

from django.http import HttpResponseBase
from django.utils.translation import gettext_lazy as _
from django_filters import CharFilter, FilterSet

from governance.admin.exports import exported, named
from governance.admin.fields import choice_filter, dataset_filter, moment_filter, tenant_filter
from governance.admin.frame import Request, listing, render
from governance.models import AccessEvent

COLUMNS = named(
    "at",
    "principal",
    "action",
    "privilege",
    "outcome",
    "location",
    "expires_at",
    "detail",
    "dataset_id",
    dataset="dataset.name",
    tenant="workspace.slug",
)


class EventFilters(FilterSet):
    tenant = tenant_filter("workspace")
    dataset = dataset_filter()
    principal = CharFilter(label=_("Principal"), lookup_expr="icontains")
    action = choice_filter(_("Action"), ["vend", "sign", "lease", "renew", "collect"])
    outcome = choice_filter(_("Outcome"), ["granted", "refused"])
    since = moment_filter(_("From (UTC)"), "at", "gte")
    until = moment_filter(_("Before (UTC)"), "at", "lt")


def index(request: Request) -> HttpResponseBase:
    events = AccessEvent.objects.select_related("workspace", "dataset").order_by("-at", "id")
    shown = listing(request, EventFilters, events)
    return exported(request, shown, COLUMNS) or render(
        request, "access/events", _("Access events"), **shown
    )
