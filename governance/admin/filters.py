"""Filters for `list_filter`. Each is shown as a form field, and kept in the URL under its name.

`list_filter` also takes the name of a field that has choices, and any `SimpleListFilter`, whose
`queryset` is called only with a value that is among its `lookups`.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial, reduce
from operator import or_
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from governance.access.privileges import visible_workspaces
from governance.admin.forms import OwnChoiceField, translated_choices
from governance.instants import InstantField
from governance.models import Dataset
from governance.models.datasets import NATIVE

# At least the eight digits that a dataset's handle shows.
ID = re.compile(r"[0-9a-f]{8,32}")

Choices = Iterable[tuple[str, StrOrPromise]]


class FieldFilter(admin.SimpleListFilter):
    """Compares `lookup` with what was typed or picked in `form_field`."""

    lookup: str
    form_field: Callable[..., forms.Field] = forms.CharField

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return ()

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(**{self.lookup: self.value()})


class DatasetFilter(FieldFilter):
    """By a dataset's id, or by part of its name."""

    title = _("Dataset")
    parameter_name = "dataset"

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        try:
            return queryset.filter(dataset=UUID(self.value()))
        except ValueError:
            return queryset.filter(dataset__name__icontains=self.value())


def field_filter(
    name: str, title: StrOrPromise, lookup: str = "", field: Any = forms.CharField, **options: Any
) -> type[FieldFilter]:
    """Makes a filter whose URL parameter is `name`. So is its lookup, unless another is given."""
    own = {"parameter_name": name, "title": title, "lookup": lookup or name}
    own_field = {"form_field": staticmethod(partial(field, **options))}
    return type("Filter", (FieldFilter,), own | own_field)


def choice_filter(name: str, title: StrOrPromise, choices: Choices, lookup: str = "") -> Any:
    return field_filter(name, title, lookup, forms.ChoiceField, choices=[("", _("any")), *choices])


def condition_filter(name: str, title: StrOrPromise, **conditions: Q) -> Any:
    """Makes a filter with a choice for each of the conditions."""

    class Filter(admin.SimpleListFilter):
        def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
            return translated_choices(conditions)

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            return queryset.filter(conditions[self.value() or ""])

    Filter.parameter_name, Filter.title = name, title
    return Filter


def filter_of(opts: Any, name: str) -> Any:
    """Makes a filter by the choices of a model's field."""
    values = [value for value, _label in opts.get_field(name).choices]
    return choice_filter(name, _(name.capitalize()), translated_choices(values))


def tenant_filter(lookup: str) -> Any:
    tenants = partial(OwnChoiceField, lambda user: visible_workspaces(user).order_by("slug"))
    return field_filter(
        "tenant", _("Tenant"), lookup, tenants, to_field_name="slug", empty_label=_("any")
    )


def period_filters(field: str) -> tuple[Any, Any]:
    widget = forms.DateTimeInput({"type": "datetime-local"})
    return (
        field_filter("since", _("From (UTC)"), f"{field}__gte", InstantField, widget=widget),
        field_filter("until", _("Before (UTC)"), f"{field}__lt", InstantField, widget=widget),
    )


def form_field_of(spec: admin.SimpleListFilter) -> forms.Field:
    if isinstance(spec, FieldFilter):
        return spec.form_field(label=spec.title, required=False)
    choices = [("", _("any")), *spec.lookup_choices]
    return forms.ChoiceField(label=spec.title, choices=choices, required=False)


def by_name_or_id(text: str, fields: Iterable[str], uuid_field: str | None) -> Q:
    tests = [Q((f"{field}__icontains", text)) for field in fields]
    if uuid_field and ID.fullmatch(digits := text.lower().replace("-", "")):
        tests.append(Q((f"{uuid_field}__range", [UUID(digits.ljust(32, pad)) for pad in "0f"])))
    return reduce(or_, tests)


TABLE = Q(kind=Dataset.Kind.TABLE)
# For datasets loaded `with_seal`.
NativeOrMirrorFilter = condition_filter(
    "lives", _("Lives as"), native=TABLE & NATIVE, mirror=TABLE & ~NATIVE & Q(binding__isnull=False)
)
