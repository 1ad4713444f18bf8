"""A dataset's lineage as a graph or a table, and the drop that shows it first."""

from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpResponse, HttpResponseBase, QueryDict
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet

from governance.access.privileges import describable_datasets, require, visible_dataset
from governance.console.exports import exported, named
from governance.console.fields import plain, search_filter, tenant_filter, worded
from governance.console.frame import (
    Request,
    bound,
    done,
    listing,
    objection,
    posted,
    render,
    submit,
)
from governance.gate.drops import drop_object, undrop_object
from governance.gate.placement import check_name
from governance.lineage import drawing
from governance.lineage.graph import DEFAULT_DEPTH, DIRECTIONS, MAX_DEPTH, dependents, trace
from governance.models import Dataset, Drop, Principal, Privilege
from governance.refusals import Invalid

# Past these a drawing is a tangle, and the table is shown instead.
MOST_BOXES, MOST_ARROWS = 100, 300


class LineageForm(forms.Form):
    direction = forms.ChoiceField(label=_("Direction"), choices=worded(DIRECTIONS))
    depth = forms.TypedChoiceField(
        label=_("Depth"), choices=plain(range(1, MAX_DEPTH + 1)), coerce=int
    )
    view = forms.ChoiceField(label=_("View"), choices=worded(["graph", "table"]))


def lineage_tab(dataset: Dataset, user: Principal, query: QueryDict) -> dict[str, Any]:
    usual = {"direction": "both", "depth": DEFAULT_DEPTH, "view": "graph"}
    form = LineageForm(usual | query.dict())
    if not form.is_valid():
        raise Invalid.of({name: list(map(str, why)) for name, why in form.errors.items()})
    asked = form.cleaned_data
    lineage = trace(dataset, direction=asked["direction"], depth=asked["depth"], actor=user)
    nodes, edges = {node.dataset.id: node for node in lineage.nodes}, lineage.edges
    shown: dict[str, Any] = {"form": form, "lineage": lineage}
    if asked["view"] == "graph" and len(nodes) <= MOST_BOXES and len(edges) <= MOST_ARROWS:
        drawn = drawing.draw(list(nodes), edges)
        boxes = [(node, *drawn.corners[key]) for key, node in nodes.items()]
        return shown | {"drawing": drawn, "boxes": boxes, "box": (drawing.WIDTH, drawing.HEIGHT)}
    rows = [(node, [nodes[a] for a, b in edges if b == key]) for key, node in nodes.items()]
    return shown | {"rows": rows, "too_many": asked["view"] == "graph"}


class DropForm(forms.Form):
    purge = forms.BooleanField(label=_("Delete its bytes when the drop expires"), required=False)


def drop(request: Request, dataset: UUID) -> HttpResponse:
    found = visible_dataset(request.user, dataset)
    form = bound(request, DropForm)

    def act(purge: bool) -> HttpResponse:
        drop_object(found.id, purge=purge, actor=request.user)
        return done(request, _("Dropped %(name)s.") % {"name": found.name}, "console:drops")

    return submit(form, act) or render(
        request,
        "lineage/drop",
        _("Drop %(name)s") % {"name": found.name},
        dataset=found,
        form=form,
        reach=dependents(found, actor=request.user),
        days=Drop.KEPT_FOR.days,
        why_not=objection(require, request.user, Privilege.MANAGE, found),
    )


class DropFilters(FilterSet):
    q = search_filter("dataset__name")
    tenant = tenant_filter("dataset__project__workspace")


def drops(request: Request) -> HttpResponseBase:
    kept = Drop.objects.filter(
        dataset__in=describable_datasets(request.user), expires_at__gt=timezone.now()
    ).select_related("dataset__project__workspace", "dataset__schema__catalog", "actor")
    shown = listing(request, DropFilters, kept.order_by("-dropped_at"))
    columns = named(
        "dataset_id",
        "dropped_at",
        "actor",
        "expires_at",
        "purge",
        name="dataset.name",
        tenant="dataset.project.workspace.slug",
    )
    return exported(request, shown, columns) or render(
        request, "lineage/drops", _("Dropped"), **shown
    )


class UndropForm(forms.Form):
    name = forms.CharField(required=False)


@require_POST
def undrop(request: Request, dataset: UUID) -> HttpResponse:
    if name := posted(request, UndropForm)["name"]:
        check_name(name)
    undrop_object(dataset, name=name, actor=request.user)
    return done(request, _("Restored."), "console:dataset", dataset)
