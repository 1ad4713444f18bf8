"""The list of ports with each one's next step, and a port's page with its canaries.

A next step is only advice: the guards themselves are run in the proposal's preview.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import floatformat
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_stubs_ext import StrOrPromise

from governance.admin.base import (
    ConsoleChangeList,
    ReadOnlyAdmin,
    ResultTable,
    admin_of,
    proposal_action,
)
from governance.admin.charts import hourly_bars
from governance.admin.columns import DASH, column, csv_columns, template_column
from governance.admin.filters import condition_filter
from governance.admin.pictures import canary_by_step
from governance.admin.shortcuts import Offer, Request, fragment, propose_url, referer, render
from governance.admin.site import site
from governance.admin.timelines import timeline_of
from governance.i18n import translated
from governance.models import (
    Canary,
    Census,
    Decision,
    Installation,
    Observation,
    Phase,
    Port,
    ReadMode,
    Replay,
)
from governance.planning.remedies import steps_from
from governance.rollout.canaries import FRESH_FOR
from governance.rollout.port_status import FAULTS, PortStatus, port_statuses
from governance.rollout.replays import request_replay
from governance.rollout.verdict import Samples
from governance.templatetags.console import figure

Outcome = Observation.Outcome

MAX_SHOWN = 50
WHOLE = Q(column_share=100)


@dataclass(frozen=True)
class NextStep:
    why: StrOrPromise
    offer: Offer | None = None
    replay: bool = False


@dataclass(frozen=True)
class PortLine:
    """A port with its evidence and its next step: one row of the list of ports."""

    status: PortStatus
    phase: Phase
    outcomes: dict[str, int]
    replay: Replay | None
    decision: Decision | None
    # The ports in mode off that are not yet wholly under the column.
    ahead: list[str]

    @property
    def port(self) -> Port:
        return self.status.port

    @property
    def unjudged(self) -> int:
        return self.outcomes.get(Outcome.UNJUDGED, 0)

    # Each of these three is None until something has looked for that kind of fault.

    @property
    def mismatches(self) -> int | None:
        compared = self.outcomes.keys() & {Outcome.MATCH, Outcome.MISMATCH}
        return self.status.mismatches if compared else None

    @property
    def discrepancies(self) -> int | None:
        return self.status.discrepancies if self.outcomes.keys() - {Outcome.UNJUDGED} else None

    @property
    def errors(self) -> int | None:
        return self.status.errors if self.status.samples else None

    @property
    def replaying(self) -> bool:
        return self.replay is not None and self.replay.state in Census.UNFINISHED

    @property
    def can_replay(self) -> bool:
        return self.phase.reached(Phase.P2)

    @property
    def judging(self) -> bool:
        return self.status.canary is not None and self.status.canary.state == Canary.State.RUNNING

    @property
    def next(self) -> NextStep:
        if self.decision:
            review = Offer(_("Review it"), reverse("console:decision", args=[self.decision.id]))
            return NextStep(_("A decision is open: %s.") % translated(self.decision.title), review)
        if not self.can_replay:
            return NextStep(_("It cannot move yet: reads are recorded from phase P2."))
        if self.judging:
            return NextStep(_("The canary steps by itself, as reads come in."), replay=True)
        if self.port.column_share < 100 or self._held:
            return self._towards_the_column()
        return NextStep(_("The column rules it. It reads every native from Iceberg."))

    @property
    def others(self) -> list[Offer]:
        """The other proposals that the guards allow now."""
        name, canary, offers = self.port.name, self.status.canary, []
        moved = 0
        if canary and canary.moves == Canary.Moves.MODE and canary.state == Canary.State.PASSED:
            moved = canary.share % 100
        if self.judging or moved:
            offers.append(Offer(_("Stop the canary"), propose_url("stop-canary", port=name)))
        idle = self.phase.reached(Phase.P2) and not self.judging
        if idle and self.status.mode != ReadMode.ICEBERG:
            url = propose_url("port-mode", port=name, steps=steps_from(moved))
            offers.append(Offer(_("Move its mirrors"), url))
        if self.port.column_share and not self.phase.reached(Phase.P4):
            offers.append(Offer(_("Return to flags"), propose_url("return-to-flags", port=name)))
        return offers

    @property
    def _held(self) -> bool:
        return self.status.canary is not None and is_held(self.status.canary, self.port)

    def _towards_the_column(self) -> NextStep:
        good = Samples.of(self.outcomes, Canary.Moves.AUTHORITY).good
        if self.status.mode == ReadMode.ICEBERG and self.ahead:
            return NextStep(_("Ports in mode off go first: %s.") % ", ".join(self.ahead))
        if good < settings.CANARY_SAMPLES:
            counts = {"good": good, "needed": settings.CANARY_SAMPLES}
            why = _("It has %(good)d of the %(needed)d good reads that a canary needs to start.")
            return NextStep(why % counts, replay=True)
        if not self.phase.reached(Phase.P3):
            phases = Offer(_("Go to phases"), reverse("console:phases"))
            return NextStep(_("It has enough reads, and can move from phase P3."), phases)
        why = _("Fix the cause, then start again.") if self._held else _("It is ready to move.")
        steps = steps_from(self.port.column_share)
        url = propose_url("port-authority", port=self.port.name, steps=steps)
        return NextStep(why, Offer(_("Put under the column"), url))


def is_held(canary: Canary, port: Port) -> bool:
    """Whether the canary still holds the port. Returning the port to flags ends a hold too."""
    return canary.state == Canary.State.HELD and port.column_share >= canary.share


def port_lines() -> list[PortLine]:
    """Returns a line for every port. Those in mode off come first, as they move first."""
    statuses = port_statuses(list(Port.objects.order_by("name")))
    fresh = Observation.objects.filter(at__gte=timezone.now() - FRESH_FOR)
    outcomes: dict[str, dict[str, int]] = defaultdict(dict)
    for port, outcome, count in fresh.values_list("port", "outcome").annotate(Count("id")):
        outcomes[port][outcome] = count
    latest = Replay.objects.order_by("port", "-requested_at").distinct("port")
    replays = {replay.port: replay for replay in latest}
    undecided = Decision.objects.filter(state__in=Decision.OPEN, params__has_key="port")
    decisions = {each.params["port"]: each for each in undecided.order_by("proposed_at")}
    ahead = [s.port.name for s in statuses if s.mode == ReadMode.OFF and s.port.column_share < 100]
    phase = Installation.current_phase()
    in_order = {s.port.name: s for s in sorted(statuses, key=lambda s: s.mode != ReadMode.OFF)}
    return [
        PortLine(status, phase, outcomes[name], replays.get(name), decisions.get(name), ahead)
        for name, status in in_order.items()
    ]


def _faults(count: int | None) -> str:
    shown = DASH if count is None else figure(count)
    return format_html('<span class="badge bad">{}</span>', shown) if count else shown


def _latency(ms: float | None) -> str:
    return DASH if ms is None else f"{floatformat(ms, '1g')} ms"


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
    list_filter = (condition_filter("authority", _("Authority"), flags=~WHOLE, column=WHOLE),)
    search_fields = ("name",)
    ordering = ("name",)
    actions = (
        proposal_action("set-read-flag", _("Set its read flag"), port="name"),
        proposal_action("remove-port", _("Remove it"), port="name"),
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

    def get_table(self, objects: Iterable[Port], fields: Iterable[Any] = ()) -> ResultTable:
        """Leaves out the columns in which nothing was measured."""
        table = super().get_table(objects, fields)
        filled = [each for *_row, cells in table.rows for each, value in cells if value != DASH]
        table.columns = [each for each in table.columns if each in filled]
        for *_row, cells in table.rows:
            cells[:] = [(each, value) for each, value in cells if each in filled]
        return table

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
        "by_step": canary_by_step(canaries.order_by("started_at").last()),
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
