"""Form fields and choices that several pages use."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.utils.functional import lazy
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from governance.i18n import word
from governance.models import Schema


def raw_choices(values: Iterable[Any]) -> list[tuple[str, str]]:
    """Choices that read as they do in the API."""
    return [(str(value), str(value)) for value in values]


def translated_choices(values: Iterable[Any]) -> list[tuple[str, StrOrPromise]]:
    """Choices that are Carbon's own words, such as states, in the reader's language."""
    return [(str(value), lazy(word, str)(value)) for value in values]


def textarea_field(label: StrOrPromise, *, rows: int = 3, **options: Any) -> forms.CharField:
    return forms.CharField(label=label, widget=forms.Textarea({"rows": rows}), **options)


class SchemaField(forms.ModelChoiceField[Schema]):
    def __init__(self, **options: Any) -> None:
        schemas = Schema.objects.select_related("catalog__workspace")
        ordered = schemas.order_by("catalog__workspace__slug", "catalog__name", "name")
        super().__init__(ordered, **options)

    def label_from_instance(self, obj: Schema) -> str:
        return f"{obj.catalog.workspace} › {obj.catalog} › {obj}"


class ReasonForm(forms.Form):
    reason = textarea_field(
        _("Reason"), help_text=_("For the owner who approves it, and for the record.")
    )
