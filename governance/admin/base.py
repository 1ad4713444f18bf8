"""The ModelAdmin that every list extends: read-only, bounded in cost, with a CSV export."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from django import forms
from django.conf import settings
from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.utils import label_for_field, lookup_field
from django.contrib.admin.views.main import ORDER_VAR, ChangeList
from django.core.paginator import Paginator
from django.db.models import AutoField, Model, Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise
from unfold.admin import ModelAdmin

from governance.admin import exports
from governance.admin.columns import CsvColumns, open_findings, value_at
from governance.admin.filters import by_name_or_id, filter_of, form_field_of
from governance.admin.forms import offered_to
from governance.admin.shortcuts import Request, propose_url
from governance.admin.site import site
from governance.i18n import translated
from governance.refusals import Invalid

PAGE_SIZE = 50
MAX_PAGED = 5000


class CappedPaginator(Paginator[Any]):
    """Pages the first rows only, so a page costs the same however many lie beyond them."""

    @cached_property
    def count(self) -> int:
        return min(self._counted, MAX_PAGED)

    @property
    def has_more(self) -> bool:
        return self._counted > MAX_PAGED

    @cached_property
    def _counted(self) -> int:
        rows: Any = self.object_list
        return int(rows.order_by().values("pk")[: MAX_PAGED + 1].count())


class ConsoleChangeList(ChangeList):
    """Takes its filters from a form. Django's own would filter by any column that a URL names."""

    model_admin: "ReadOnlyAdmin"

    def get_filters(self, request: Any) -> Any:
        if lookup := next((name for name in request.GET if "__" in name), None):
            raise Invalid(_("This list has no filter named %s.") % lookup)
        defaults = self.model_admin.default_filters
        self.form = form = self.model_admin.get_filter_form(request, defaults | request.GET.dict())
        self.query = self.query.strip()
        is_filtered = any(form.data.get(name, "") != defaults.get(name, "") for name in form.fields)
        if not form.is_valid():
            self.root_queryset = self.root_queryset.none()
        chosen = {name: [value] for name, value in form.cleaned_data.items() if value}
        classes: Any = self.list_filter
        used = [each for each in classes if each.parameter_name in chosen]
        filters = [each(request, chosen, self.model, self.model_admin) for each in used]
        return filters, True, {}, False, is_filtered

    def get_results(self, request: HttpRequest) -> None:
        self.paginator = CappedPaginator(self.queryset, PAGE_SIZE)
        self.page = self.paginator.get_page(request.GET.get("page"))
        self.result_count, self.result_list = self.paginator.count, list(self.page)

    @cached_property
    def table(self) -> "ResultTable":
        table = self.model_admin.get_table(self.result_list, self.list_display)
        table.has_checkboxes = "action_checkbox" in self.list_display
        for number, column in enumerate(table.columns, start=table.has_checkboxes):
            if self.get_ordering_field(column.field):
                directions = {f"{number}": "ascending", f"-{number}": "descending"}
                column.sorted = directions.get(self.params.get(ORDER_VAR, ""), "")
                column.sort = f"-{number}" if column.sorted == "ascending" else f"{number}"
        return table


@dataclass
class ResultColumn:
    field: Any
    title: StrOrPromise
    css: str
    template: str
    # The value of `o` that sorts by it next, and how the list is sorted by it now.
    sort: str = ""
    sorted: str = ""


@dataclass
class ResultTable:
    """What `admin/change_list_results.html` draws, in a list or on an object's page."""

    columns: list[ResultColumn]
    # Each with whether it can be ticked, and its value in each column.
    rows: list[tuple[Any, bool, list[tuple[ResultColumn, Any]]]]
    row_template: str
    has_checkboxes: bool = False


class ReadOnlyAdmin(ModelAdmin):
    """A list that cannot edit, since `Principal.has_perm` grants only viewing.

    Its actions lead to proposals. Its own text and buttons are in
    `templates/admin/governance/MODEL/change_list.html`.
    """

    title: StrOrPromise
    csv_columns: CsvColumns
    # By parameter. Each applies until the URL says otherwise.
    default_filters: dict[str, str] = {}
    # The id that the list shows, and that a search matches by its first digits.
    search_id = "pk"
    # Shown under each row, across every column.
    row_template = ""

    def with_details(self, objects: list[Any]) -> list[Any]:
        """Loads, for a whole page or batch at once, whatever else the columns need."""
        return objects

    def is_selectable(self, row: Any) -> bool:
        return True

    def get_list_context(self, request: Request, changelist: ConsoleChangeList) -> dict[str, Any]:
        return {}

    def get_heading(self, row: Any) -> str:
        return translated(row)

    def get_csv_columns(self) -> CsvColumns:
        return self.csv_columns

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return ConsoleChangeList

    def get_list_display(self, request: Request) -> list[Any]:
        """Findings are for those who have a role."""
        return [each for each in self.list_display if request.user.role or each != open_findings]

    def get_actions(self, request: Request) -> Any:
        return super().get_actions(request) if request.user.role else {}

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        """Turns each field's name into a filter by that field's choices."""
        return [
            filter_of(self.opts, each) if isinstance(each, str) else each
            for each in self.list_filter
        ]

    def get_filter_form(self, request: Request, data: Mapping[str, str] | None) -> forms.Form:
        form = forms.Form(data)
        if self.search_fields:
            search = forms.CharField(label=_("Search"), widget=forms.SearchInput, required=False)
            form.fields["q"] = search
        for each in self.get_list_filter(request):
            form.fields[each.parameter_name] = form_field_of(each(request, {}, self.model, self))
        return offered_to(request.user, form)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        """Matches the whole text, not each word of it, or else the start of an id."""
        if search_term and self.search_fields:
            uuid_field = None if isinstance(self.opts.pk, AutoField) else self.search_id
            found = by_name_or_id(search_term, self.search_fields, uuid_field)
            queryset = queryset.filter(found | self._as_translated(queryset, search_term))
        return queryset, False

    def _as_translated(self, queryset: QuerySet[Any], text: str) -> Q:
        """The database holds only the English of a title, so the others are made here."""
        titles = [each for each in self.search_fields if each.split("__")[-1] == "title"]
        if not titles or get_language() == settings.LANGUAGE_CODE:
            return Q()
        rows, wanted = queryset.values_list("pk", titles[0]).iterator(), text.casefold()
        return Q(pk__in=[pk for pk, title in rows if wanted in translated(title).casefold()])

    def get_table(self, objects: Iterable[Any], fields: Iterable[Any] = ()) -> ResultTable:
        columns = []
        for field in (each for each in fields or self.list_display if each != "action_checkbox"):
            title, shown_by = label_for_field(field, self.model, self, return_attr=True)
            css, template = (getattr(shown_by, name, "") for name in ("css", "template"))
            columns.append(ResultColumn(field, title, css, template))

        def cells(row: Any) -> list[tuple[ResultColumn, Any]]:
            return [(each, lookup_field(each.field, row, self)[2]) for each in columns]

        rows = self.with_details(list(objects))
        return ResultTable(
            columns, [(row, self.is_selectable(row), cells(row)) for row in rows], self.row_template
        )

    def get_inline_table(self, rows: QuerySet[Any]) -> ResultTable:
        """Makes a table of some of the list's rows, for another object's page."""
        related = rows.select_related(*self.list_select_related)
        return self.get_table(related.order_by(*self.ordering))

    def changelist_view(self, request: Request, extra_context: Any = None) -> HttpResponseBase:
        if "export" in request.GET:
            return self.export_view(request)
        response: HttpResponseBase = super().changelist_view(request, {"title": self.title})
        if isinstance(response, TemplateResponse) and (context := response.context_data):
            context |= self.get_list_context(request, context["cl"])
            context["actions"] = self.get_actions(request).values()
            context["most_exported"] = exports.MAX_EXPORTED
            response.render()
        return response

    def export_view(self, request: Request) -> HttpResponseBase:
        changelist = self.get_changelist_instance(request)
        if errors := changelist.form.errors:  # An empty file would say that nothing matches.
            raise Invalid.of(errors)
        assert request.resolver_match
        name, columns = f"{request.resolver_match.url_name}.csv", self.get_csv_columns()
        return exports.csv_response(name, changelist.queryset, columns, self.with_details)

    def response_action(self, request: HttpRequest, queryset: QuerySet[Any]) -> Any:
        ids = selected_ids(request.POST.getlist(ACTION_CHECKBOX_NAME))
        return super().response_action(request, queryset.filter(pk__in=ids))

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        named = {"subtitle": self.get_heading(context["original"])}
        return super().render_change_form(request, context | named, *args, **kwargs)

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        return get_object_or_404(self.get_queryset(request), pk=object_id)


def admin_of(model: type[Model]) -> ReadOnlyAdmin:
    registered: ReadOnlyAdmin = site.get_model_admin(model)
    return registered


def selected_ids(texts: list[str]) -> list[UUID]:
    if len(texts) > PAGE_SIZE:
        raise Invalid(_("Select at most %d at a time.") % PAGE_SIZE)
    try:
        return [UUID(text) for text in texts]
    except ValueError:
        raise Invalid(str(_("What is selected must be named by its id."))) from None


def one_row_action(name: str, title: StrOrPromise, url_of: Callable[[Any], str]) -> Any:
    """Makes an admin action that leads to the proposal about the one row that is ticked."""

    @admin.action(description=title)
    def action(model_admin: Any, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse:
        if len(queryset) != 1:
            raise Invalid(str(_("Select exactly one for this.")))
        return redirect(url_of(queryset[0]))

    action.__name__ = name
    vars(action).update(for_one_row=True, do_not_call_in_templates=True)
    return action


def proposal_action(kind: str, title: StrOrPromise, **params: str) -> Any:
    """Makes a `one_row_action` that proposes this kind. Each param is a path into the row."""

    def url_of(row: Any) -> str:
        return propose_url(kind, **{name: value_at(row, path) for name, path in params.items()})

    return one_row_action(kind, title, url_of)
