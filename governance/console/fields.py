"""Form fields and list filters that several pages use."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.db.models import Q, QuerySet, TextField, Value
from django.db.models.functions import Coalesce
from django.utils.translation import gettext_lazy as _
from django_filters import CharFilter, ChoiceFilter, ModelChoiceFilter
from django_stubs_ext import StrOrPromise

from governance.models import SEAL, Dataset, Schema, Substrate, Workspace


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


def by_nature(datasets: QuerySet[Dataset], name: str, nature: str) -> QuerySet[Dataset]:
    """A filter's method, for datasets loaded `with_seal`."""
    # Most transactions have no sink, and null is neither equal nor unequal to the seal.
    tables = datasets.filter(kind=Dataset.Kind.TABLE).alias(
        mark=Coalesce("sink", Value(""), output_field=TextField())
    )
    native = Q(storage_backend=Substrate.ICEBERG) | Q(mark=SEAL)
    return tables.filter(native if nature == "native" else ~native & Q(binding__isnull=False))


class SchemaField(forms.ModelChoiceField[Schema]):
    def __init__(self, **options: Any) -> None:
        schemas = Schema.objects.select_related("catalog__workspace")
        ordered = schemas.order_by("catalog__workspace__slug", "catalog__name", "name")
        super().__init__(ordered, **options)

    def label_from_instance(self, obj: Schema) -> str:
        return f"{obj.catalog.workspace} › {obj.catalog} › {obj}"
