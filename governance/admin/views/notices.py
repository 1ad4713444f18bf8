"""The outbox: what owners were told, where, and what did not arrive."""

from django.conf import settings
from django.db.models import Count, Max, Q
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import CharFilter, FilterSet

from governance.admin.exports import exported, named
from governance.admin.fields import choice_filter, identifier_filter, search_filter
from governance.admin.frame import Request, done, listing, render
from governance.models import Delivery, Notice
from governance.notices import outbox
from governance.notices.delivery import MAX_ATTEMPTS
from governance.notices.destinations import channel_of

State = Delivery.State

COLUMNS = named(
    *("destination", "state", "attempts", "attempted_at", "error"),
    **{name: f"notice.{name}" for name in ("id", "at", "kind", "title")},
)


class DeliveryFilters(FilterSet):
    q = search_filter("notice__title")
    state = choice_filter(_("State"), State.values)
    kind = identifier_filter(_("Event"), Notice.Kind.values, field_name="notice__kind")
    destination = CharFilter(label=_("Destination"))


def index(request: Request) -> HttpResponseBase:
    deliveries = Delivery.objects.select_related("notice").order_by("-notice__at", "destination")
    shown = listing(request, DeliveryFilters, deliveries)
    tallies = Delivery.objects.values("destination").annotate(
        last_sent=Max("attempted_at", filter=Q(state=State.SENT)),
        unsent=Count("id", filter=~Q(state=State.SENT)),
    )
    by_name = {tally["destination"]: tally for tally in tallies}
    return exported(request, shown, COLUMNS) or render(
        request,
        "notices",
        _("Notices"),
        destinations=[
            {"name": name, "channel": channel_of(name).label, **by_name.get(name, {"unsent": 0})}
            for name in sorted(settings.NOTIFY)
        ],
        has_links=bool(settings.URL),
        most_attempts=MAX_ATTEMPTS,
        **shown,
    )


@require_POST
def send_test(request: Request) -> HttpResponse:
    outbox.send_test(request.POST.get("destination", ""), actor=request.user)
    return done(request, _("A test is in the outbox. The worker sends it next."), "console:notices")


@require_POST
def retry(request: Request, delivery: str) -> HttpResponse:
    outbox.retry(get_object_or_404(Delivery, id=delivery), actor=request.user)
    return done(request, _("The worker tries it again now."), "console:notices")
