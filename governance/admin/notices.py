"""The list of notices: what owners were told, where, and what did not arrive."""

from typing import Any

from django.conf import settings
from django.contrib import admin
from django.db.models import Count, Max, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from governance.admin.base import ConsoleChangeList, ReadOnlyAdmin
from governance.admin.columns import column, csv_columns, display, template_column
from governance.admin.filters import choice_filter, field_filter
from governance.admin.forms import raw_choices
from governance.admin.shortcuts import Request, succeed
from governance.admin.site import site
from governance.models import Delivery, Notice
from governance.notices import outbox
from governance.notices.delivery import MAX_ATTEMPTS
from governance.notices.destinations import channel_of
from governance.templatetags.console import ago, badge

State = Delivery.State


@admin.register(Delivery, site=site)
class DeliveryAdmin(ReadOnlyAdmin):
    title = _("Notices")
    list_display = (
        column(_("When"), "notice__at", ago, "quiet nowrap", sortable=True),
        template_column(_("Notice"), "delivery/notice", "name breaks"),
        column(_("Destination"), "destination", css="nowrap", sortable=True),
        column(_("State"), "state", badge, sortable=True),
        "attempts_made",
        template_column(_("Last error"), "delivery/error", "long"),
    )
    list_filter = (
        "state",
        choice_filter("kind", _("Event"), raw_choices(Notice.Kind), "notice__kind"),
        field_filter("destination", _("Destination")),
    )
    list_select_related = ("notice",)
    search_fields = ("notice__title",)
    ordering = ("-notice__at", "destination")
    csv_columns = csv_columns(
        *("destination", "state", "attempts", "attempted_at", "error"),
        **{name: f"notice__{name}" for name in ("id", "at", "kind", "title")},
    )

    def get_list_context(self, request: Request, changelist: ConsoleChangeList) -> dict[str, Any]:
        counts = Delivery.objects.values("destination").annotate(
            last_sent=Max("attempted_at", filter=Q(state=State.SENT)),
            unsent=Count("id", filter=~Q(state=State.SENT)),
        )
        by_name = {each["destination"]: each for each in counts}
        destinations = [
            {"name": name, "channel": channel_of(name).label, **by_name.get(name, {"unsent": 0})}
            for name in sorted(settings.NOTIFY)
        ]
        return {"destinations": destinations, "has_links": bool(settings.URL)}

    @display(_("Attempts"), "nowrap")
    def attempts_made(self, delivery: Delivery) -> object:
        if delivery.state != State.PENDING:
            return delivery.attempts
        return format_html('{} <span class="quiet">/ {}</span>', delivery.attempts, MAX_ATTEMPTS)


@require_POST
def send_test(request: Request) -> HttpResponse:
    outbox.send_test(request.POST.get("destination", ""), actor=request.user)
    message = _("A test is in the outbox. The worker sends it next.")
    return succeed(request, message, "console:notices")


@require_POST
def retry(request: Request, delivery: str) -> HttpResponse:
    outbox.retry(get_object_or_404(Delivery, id=delivery), actor=request.user)
    return succeed(request, _("The worker tries it again now."), "console:notices")
