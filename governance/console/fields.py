"""Form fields and list filters that several pages use."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _
from django_filters import CharFilter, ChoiceFilter, ModelChoiceFilter
from django_stubs_ext import StrOrPromise

from governance.models import Schema, Workspace


def plain(values: Iterable[Any]) -> list[tuple[str, str]]:
    """Choices that read as they do in the API."""
    return [(str(value), str(value)) for value in values]


def prose(label: StrOrPromise, *, rows: int = 3, **options: Any) -> forms.CharField:
    return forms.CharField(label=label, widget=forms.Textarea({"rows": rows}), **options)


def choice_filter(label: StrOrPromise, values: Iterable[Any], **options: Any) -> ChoiceFilter:
    return ChoiceFilter(label=label, choices=plain(values), empty_label=_("any"), **options)


def search_filter(field: str) -> CharFilter:
    return CharFilter(field, "icontains", label=_("Search"), widget=forms.SearchInput)


def tenant_filter(field: str) -> ModelChoiceFilter:
    tenants = Workspace.objects.order_by("slug")
    return ModelChoiceFilter(
        field, label=_("Tenant"), queryset=tenants, to_field_name="slug", empty_label=_("any")
    )


class SchemaField(forms.ModelChoiceField[Schema]):
    def __init__(self, **options: Any) -> None:
        schemas = Schema.objects.select_related("catalog__workspace")
        ordered = schemas.order_by("catalog__workspace__slug", "catalog__name", "name")
        super().__init__(ordered, **options)

    def label_from_instance(self, obj: Schema) -> str:
        return f"{obj.catalog.workspace} › {obj.catalog} › {obj}"
