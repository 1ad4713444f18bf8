"""Form fields and list filters that several pages use."""

import re
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django import forms
from django.db.models import Q, QuerySet
from django.utils.functional import lazy
from django.utils.translation import gettext_lazy as _
from django_filters import CharFilter, ChoiceFilter, ModelChoiceFilter
from django_stubs_ext import StrOrPromise

from governance.instants import InstantFilter
from governance.language.prose import word
from governance.models import Dataset, DatasetQuerySet, Schema, Workspace
from governance.models.datasets import NATIVE

# At least the eight digits that a dataset's handle shows.
ID = re.compile(r"[0-9a-f]{8,32}")


def plain(values: Iterable[Any]) -> list[tuple[str, str]]:
    """Choices that read as they do in the API."""
    return [(str(value), str(value)) for value in values]


def worded(values: Iterable[Any]) -> list[tuple[str, StrOrPromise]]:
    """Choices that are Carbon's own words, such as states, in the reader's language."""
    return [(str(value), lazy(word, str)(value)) for value in values]


def prose(label: StrOrPromise, *, rows: int = 3, **options: Any) -> forms.CharField:
    return forms.CharField(label=label, widget=forms.Textarea({"rows": rows}), **options)


def choice_filter(label: StrOrPromise, values: Iterable[Any], **options: Any) -> ChoiceFilter:
    return ChoiceFilter(label=label, choices=worded(values), empty_label=_("any"), **options)


def identifier_filter(label: StrOrPromise, values: Iterable[Any], **options: Any) -> ChoiceFilter:
    return ChoiceFilter(label=label, choices=plain(values), empty_label=_("any"), **options)


def by_name_or_id(text: str, *fields: str) -> Q:
    tests = [Q((f"{field}__icontains", text)) for field in fields]
    if ID.fullmatch(digits := text.lower().replace("-", "")):
        tests.append(Q(pk__range=[UUID(digits.ljust(32, pad)) for pad in "0f"]))
    return Q(*tests, _connector=Q.OR)


def search_filter(*fields: str) -> CharFilter:
    return CharFilter(
        label=_("Search"),
        widget=forms.SearchInput,
        method=lambda rows, name, text: rows.filter(by_name_or_id(text, *fields)),
    )


def dataset_filter() -> CharFilter:
    """By its id, or by part of its name."""

    def narrow(rows: QuerySet[Any], name: str, text: str) -> QuerySet[Any]:
        try:
            return rows.filter(dataset=UUID(text))
        except ValueError:
            return rows.filter(dataset__name__icontains=text)

    return CharFilter(label=_("Dataset"), method=narrow)


def moment_filter(label: StrOrPromise, field: str, lookup: str) -> InstantFilter:
    widget = forms.DateTimeInput({"type": "datetime-local"})
    return InstantFilter(field, lookup, label=label, widget=widget)


def tenant_filter(field: str) -> ModelChoiceFilter:
    tenants = Workspace.objects.order_by("slug")
    return ModelChoiceFilter(
        field, label=_("Tenant"), queryset=tenants, to_field_name="slug", empty_label=_("any")
    )


def by_nature(datasets: DatasetQuerySet, name: str, nature: str) -> DatasetQuerySet:
    """A filter's method, for datasets loaded `with_seal`."""
    tables = datasets.filter(kind=Dataset.Kind.TABLE)
    if nature == "native":
        return tables.natives()
    return tables.filter(binding__isnull=False).exclude(NATIVE)


class SchemaField(forms.ModelChoiceField[Schema]):
    def __init__(self, **options: Any) -> None:
        schemas = Schema.objects.select_related("catalog__workspace")
        ordered = schemas.order_by("catalog__workspace__slug", "catalog__name", "name")
        super().__init__(ordered, **options)

    def label_from_instance(self, obj: Schema) -> str:
        return f"{obj.catalog.workspace} › {obj.catalog} › {obj}"
