"""Columns for `list_display`, where Django's own would not be translated, linked or styled.

A column's `css` may hold `number`, `quiet`, `nowrap` and `mono`. On a phone a row is a card: its
`name` column is the card's title, and a `long` one takes the card's whole width.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from django.contrib import admin
from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Func, IntegerField, QuerySet, Subquery
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from governance.models import Dataset, Workspace

DASH = "—"

Cell = Callable[[Any], object]
# From each heading to the path of its value, or to a function that gives it.
CsvColumns = Mapping[str, str | Cell]
F = TypeVar("F", bound=Callable[..., object])


def display(title: StrOrPromise, css: str = "", ordering: Any = None) -> Callable[[F], F]:
    """`admin.display`, with CSS classes for the column's cells."""

    def decorate(function: F) -> F:
        vars(function)["css"] = css
        return admin.display(function, description=title, ordering=ordering)

    return decorate


def column(
    title: StrOrPromise, path: str, show: Cell | None = None, css: str = "", sortable: bool = False
) -> Cell:
    """Shows the value at a path such as `project__workspace`, through `show`. "" is the row."""

    @display(title, css, path if sortable else None)
    def cell(row: Any) -> object:
        value = value_at(row, path)
        return show(value) if show else value or DASH

    return cell


def link_column(
    title: StrOrPromise, path: str, route: str, pk: str = "pk", css: str = "", sortable: bool = True
) -> Cell:
    def show(row: Any) -> str:
        return link(value_at(row, path), reverse(f"console:{route}", args=[value_at(row, pk)]))

    return display(title, css, path if sortable else None)(show)


def template_column(
    title: StrOrPromise,
    template: str,
    css: str = "",
    ordering: Any = None,
    value: Cell | None = None,
) -> Cell:
    """Includes a template under `admin/governance/`, with `row`, `value` and the page's context."""
    cell = display(title, css, ordering)(lambda row: value and value(row))
    vars(cell)["template"] = f"admin/governance/{template}.html"
    return cell


def dataset_column(tab: str, if_none: StrOrPromise = DASH, css: str = "") -> Cell:
    """Links a row's dataset, which may have been dropped or deleted since, to one of its tabs."""

    @display(_("Dataset"), css)
    def cell(row: Any) -> object:
        dataset = value_at(row, "dataset")
        if dataset and dataset.status == Dataset.Status.ACTIVE:
            name = tab if dataset.kind == Dataset.Kind.TABLE else "summary"
            return link(dataset, reverse("console:dataset-section", args=[dataset.id, name]))
        gone = _("(gone)")
        return f"{dataset or ''} {gone}" if row.dataset_id else if_none

    return cell


def csv_columns(*same: str, **others: str | Cell) -> CsvColumns:
    """Names a CSV file's columns. Those in `same` are headed by their attribute's name."""
    return {name: name for name in same} | others


def link(text: object, url: str) -> str:
    return format_html('<a href="{}">{}</a>', url, text)


@display(_("Open findings"), "number", "open_findings")
def open_findings(row: Dataset | Workspace) -> str:
    """For rows annotated with `open_findings`."""
    query = {"dataset": str(row.id)} if isinstance(row, Dataset) else {"tenant": row.slug}
    count, url = vars(row)["open_findings"], reverse("console:findings", query=query)
    return link(format_html('<span class="badge warn">{}</span>', count), url) if count else DASH


def count_of(rows: QuerySet[Any]) -> Subquery:
    """Counts rows that refer to `OuterRef`, without the join that `Count` would make."""
    return Subquery(
        rows.order_by().values(n=Func(1, function="COUNT", output_field=IntegerField()))
    )


def value_at(row: Any, path: str) -> Any:
    """Follows a path such as `project__workspace`. None if anything on the way is missing."""
    try:
        for name in filter(None, path.split("__")):
            row = None if row is None else getattr(row, name)
    except ObjectDoesNotExist:
        return None
    return row
