"""The exposure matrix and a table's route: which side serves each port right now, and why."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from governance import models
from governance.access.privileges import holds, visible_datasets
from governance.admin.base import ConsoleChangeList, ReadOnlyAdmin
from governance.admin.columns import CsvColumns, csv_columns
from governance.admin.filters import NativeOrMirrorFilter, tenant_filter
from governance.admin.shortcuts import REFUSALS, Offer, Request, fragment, propose_url
from governance.door import routing_facts
from governance.door.handle import Handle, open_dataset
from governance.door.routing import Flags, PortFacts, Route, mode_of, route
from governance.refusals import as_refusal
from governance.rollout.phases import too_many_to_read
from storage.rows.codec import to_records

FIRST_ROWS = 10


@dataclass(frozen=True)
class Cell:
    port: str
    route: Route

    @property
    def standing(self) -> str:
        return "exposed" if self.route.exposed else "latent" if self.route.latent else "right"

    @property
    def word(self) -> str:
        """The cell's text. Only a native can be routed wrongly, so others show their side."""
        return self.standing if self.route.native else self.route.substrate.value


class ExposureAdmin(ReadOnlyAdmin):
    """A second view of the datasets, so it is not registered. Its columns are the ports."""

    title = _("Exposure")
    change_list_template = "admin/governance/dataset/exposure.html"
    list_filter = (tenant_filter("project__workspace"), NativeOrMirrorFilter)
    default_filters = {"lives": "native"}
    search_fields = ("name",)
    ordering = ("name", "id")

    def get_queryset(self, request: Request) -> models.DatasetQuerySet:
        return visible_datasets(request.user).tables().with_oracle().with_related()

    def get_list_context(self, request: Request, changelist: ConsoleChangeList) -> dict[str, Any]:
        ports, flags = _ports(), routing_facts.flags(models.ReadFlag)
        tables = self.get_queryset(request)
        return {
            "ports": [(port, mode_of(flags, None, port.name)[0]) for port in ports],
            "pairs": _pairs_last_seen() if too_many_to_read() else _pairs(tables, ports, flags),
            "rows": [(each, _cells(each, ports, flags)) for each in changelist.result_list],
        }

    def get_csv_columns(self) -> CsvColumns:
        flags = routing_facts.flags(models.ReadFlag)

        def via(port: PortFacts) -> Callable[[models.Dataset], str]:
            return lambda dataset: _cells(dataset, [port], flags)[0].word

        pairs = {f"via {port.name}": via(port) for port in _ports()}
        return csv_columns("id", "name", tenant="project__workspace__slug", **pairs)


def why(request: Request, dataset: str) -> HttpResponse:
    """Explains a port's route to a table, and reads through it if the user may read rows."""
    found = get_object_or_404(visible_datasets(request.user).tables().with_related(), id=dataset)
    port = request.GET.get("port") or None
    cell = Cell(port or "", routing_facts.route_for(found, port))
    served: dict[str, Any] = {}
    if holds(request.user, models.Privilege.TABLE_READ_DATA, found):
        try:
            served = first_rows(open_dataset(found.id, port=port, actor=request.user), FIRST_ROWS)
        except REFUSALS as error:  # The route explains a refusal too.
            served = {"refusal": as_refusal(error)}
    return fragment(request, "datasets/_why", dataset=found, cell=cell, **served)


def routing_of(dataset: models.Dataset) -> dict[str, Any]:
    """The context of a table's tab, for one loaded `with_related` and `with_oracle`."""
    reads = routing_facts.flags(models.ReadFlag, dataset)
    writes = routing_facts.flags(models.WriteFlag, dataset)
    mirrored = mode_of(writes, dataset.id, None)[0] == models.WriteMode.MIRROR
    return {
        "cells": _cells(dataset, _ports(), reads),
        "flags": [*_listed(_("read"), reads), *_listed(_("write"), writes)],
        "mirrored": mirrored,
        "mirror": models.Mirror.objects.filter(dataset=dataset).first(),
        "sync": dataset.syncs.order_by("-started_at").first(),
        "retrying": models.SyncRequest.objects.filter(dataset=dataset, failures__gt=0).first(),
        "offers": _offers(dataset, mirrored=mirrored),
    }


def first_rows(handle: Handle, limit: int) -> dict[str, Any]:
    first = handle.read(limit=limit)
    values = [list(record.values()) for record in to_records(first.rows)]
    return {"first": first, "columns": first.rows.column_names, "values": values}


def _pairs(tables: models.DatasetQuerySet, ports: list[PortFacts], flags: Flags) -> dict[str, Any]:
    cells = (cell for each in tables.natives() for cell in _cells(each, ports, flags))
    pairs = Counter(cell.standing for cell in cells)
    return {standing: pairs[standing] for standing in ("exposed", "latent", "right")}


def _pairs_last_seen() -> dict[str, Any]:
    census = models.Census.objects.measured().first()
    return {
        "from_census": True,
        "as_of": census and census.started_at,
        "exposed": census and census.counts.get("exposed-pair"),
        "latent": census and census.figures.get("latent_pairs"),
    }


def _ports() -> list[PortFacts]:
    return [routing_facts.port_facts(port) for port in models.Port.objects.order_by("name")]


def _cells(dataset: models.Dataset, ports: list[PortFacts], flags: Flags) -> list[Cell]:
    known = routing_facts.dataset_facts(dataset)
    return [Cell(port.name, route(known, port, flags)) for port in ports]


def _listed(of: object, flags: Flags) -> list[dict[str, Any]]:
    """Lists the flags, the most specific first."""
    keys = sorted(flags, key=lambda key: (key[0] is None, key[1] is None, key[1] or ""))
    return [{"of": of, "own": bool(key[0]), "port": key[1], "mode": flags[key]} for key in keys]


def _offers(dataset: models.Dataset, *, mirrored: bool) -> list[Offer]:
    native = dataset.native
    flags_apply = not (native and models.Installation.current_phase().reached(models.Phase.P5))
    candidates: list[tuple[bool, StrOrPromise, str, dict[str, str]]] = [
        (not native, _("Promote to Iceberg"), "promote", {}),
        (not (native or mirrored), _("Mirror its writes"), "set-write-flag", {"mode": "mirror"}),
        (not native and hasattr(dataset, "binding"), _("Copy it again"), "recopy-mirror", {}),
        (native and dataset.rows.exists(), _("Reclaim leftover rows"), "reclaim-rows", {}),
        (native, _("Demote to PostgreSQL"), "demote", {}),
        (flags_apply, _("Pin its reads"), "pin", {}),
    ]
    return [
        Offer(label, propose_url(kind, object=dataset.id, **params))
        for applies, label, kind, params in candidates
        if applies
    ]
