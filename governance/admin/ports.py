"""The list of ports with each one's next step, and a port's page with its canaries."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import floatformat
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from governance.admin.base import (
    ConsoleChangeList,
    ReadOnlyAdmin,
    ResultTable,
    admin_of,
    one_row_action,
)
from governance.admin.charts import hourly_bars
from governance.admin.columns import (
    column,
    template_column,
)
from governance.admin.exports import csv_columns
from governance.admin.filters import (
    Choices,
)
from governance.admin.forms import translated_choices
from governance.admin.next_steps import port_lines
from governance.admin.shortcuts import Request, fragment, propose_url, referer, render
from governance.admin.site import site
from governance.admin.timelines import timeline_of
from governance.models import Canary, Observation, Port
from governance.rollout.port_status import FAULTS
from governance.rollout.replays import request_replay
from governance.templatetags.console import (
    figure,
)

MAX_SHOWN = 50


class AuthorityFilter(admin.SimpleListFilter):
    title = _("Authority")
    parameter_name = "authority"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return translated_choices(["flags", "column"])

    def queryset(self, request: HttpRequest, queryset: QuerySet[Port]) -> QuerySet[Port]:
        whole = Q(column_share=100)
        return queryset.filter(whole if self.value() == "column" else ~whole)


def _faults(count: int | None) -> str:
    return (
        format_html('<span class="badge bad">{}</span>', figure(count)) if count else figure(count)
    )


def _latency(ms: float | None) -> str:
    return figure(None) if ms is None else f"{floatformat(ms, '1g')} ms"


@admin.register(Port, site=site)
class PortAdmin(ReadOnlyAdmin):
    title = _("Ports")
    list_display = (
        template_column(_("Port"), "port/name", "name"),
        column(_("Mode"), "line__status__mode"),
        template_column(_("Authority"), "port/authority", "nowrap"),
        column(_("Samples"), "line__status__samples", figure, "number"),
        column(_("Mismatches"), "line__mismatches", _faults, "number"),
        column(_("Discrepancies"), "line__discrepancies", _faults, "number"),
        column(_("Errors"), "line__errors", _faults, "number"),
        column("PostgreSQL", "line__status__postgres_ms", _latency, "number nowrap"),
        column("Iceberg", "line__status__iceberg_ms", _latency, "number nowrap"),
        column(_("Last 24 hours"), "line__status__trend", hourly_bars),
    )
    row_template = "admin/governance/port/next_step.html"
    list_filter = (AuthorityFilter,)
    search_fields = ("name",)
    ordering = ("name",)
    actions = (
        one_row_action(
            "set_read_flag",
            _("Set its read flag"),
            lambda port: propose_url("set-read-flag", port=port.name),
        ),
        one_row_action(
            "remove", _("Remove it"), lambda port: propose_url("remove-port", port=port.name)
        ),
    )
    csv_columns = csv_columns(
        *("name", "description", "strict"),
        mode="line__status__mode",
        column_share="column_share",
        samples="line__status__samples",
        **{name: f"line__{name}" for name in ("mismatches", "discrepancies", "errors")},
        postgres_ms="line__status__postgres_ms",
        iceberg_ms="line__status__iceberg_ms",
        canary="line__status__canary__state",
        next_step="line__next__why",
    )

    def with_details(self, objects: list[Port]) -> list[Port]:
        """Gives each port its `line`. All are read, since one's next step depends on the others."""
        lines = [line for line in port_lines() if line.port in objects]
        for line in lines:
            vars(line.port)["line"] = line
        return [line.port for line in lines]

    def get_list_context(self, request: Request, changelist: ConsoleChangeList) -> dict[str, Any]:
        return {"busy": _is_busy(changelist.table)}


def show(request: Request, port: str) -> HttpResponse:
    found = get_object_or_404(Port, id=port)
    table = admin_of(Port).get_table([found])
    canaries = Canary.objects.filter(port=found.name).select_related("decision")
    faults = Observation.objects.filter(port=found.name, outcome__in=FAULTS)
    context = {
        "port": found,
        "table": table,
        "busy": _is_busy(table),
        "timeline": timeline_of(found),
        "canaries": canaries.order_by("-started_at")[:MAX_SHOWN],
        "faults": faults.prefetch_related("dataset").order_by("-at")[:MAX_SHOWN],
    }
    if request.htmx:
        return fragment(request, "ports/_port", **context)
    return render(request, "ports/show", found.name, **context)


@require_POST
def replay(request: Request, port: str) -> HttpResponse:
    request_replay(get_object_or_404(Port, id=port), actor=request.user)
    return redirect(referer(request) or "console:ports")


def _is_busy(table: ResultTable) -> bool:
    lines = [port.line for port, *_cells in table.rows]
    return any(line.replaying or line.judging or line.unjudged for line in lines)
