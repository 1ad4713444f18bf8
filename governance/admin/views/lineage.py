"""A dataset's lineage as a graph or a table."""

from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import plain, worded
from governance.datasets import lineage_diagram
from governance.datasets.lineage import DEFAULT_DEPTH, DIRECTIONS, MAX_DEPTH, trace
from governance.models import Dataset, Principal
from governance.refusals import Invalid

# Past these a drawing is a tangle, and the table is shown instead.
MAX_BOXES, MAX_ARROWS = 100, 300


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
        raise Invalid.of(form.errors)
    asked = form.cleaned_data
    lineage = trace(dataset, direction=asked["direction"], depth=asked["depth"], actor=user)
    nodes, edges = {node.dataset.id: node for node in lineage.nodes}, lineage.edges
    shown: dict[str, Any] = {"form": form, "lineage": lineage}
    if asked["view"] == "graph" and len(nodes) <= MAX_BOXES and len(edges) <= MAX_ARROWS:
        drawn = lineage_diagram.draw(list(nodes), edges)
        boxes = [(node, *drawn.corners[key]) for key, node in nodes.items()]
        return shown | {
            "drawing": drawn,
            "boxes": boxes,
            "box": (lineage_diagram.WIDTH, lineage_diagram.HEIGHT),
        }
    rows = [(node, [nodes[a] for a, b in edges if b == key]) for key, node in nodes.items()]
    return shown | {"rows": rows, "too_many": asked["view"] == "graph"}
