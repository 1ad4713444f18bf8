"""The form that creates a table, view or volume through the gate."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from governance.admin.forms import SchemaField, raw_choices, textarea_field, translated_choices
from governance.admin.shortcuts import (
    Request,
    form_page,
    succeed,
)
from governance.gate.births import SUBSTRATES, NewObject
from governance.models import Dataset, Privilege, Schema, Tier
from governance.sql.saving import create_checked
from storage.errors import BadRequest
from storage.rows.shape import Shape

TABLE, VIEW = Dataset.Kind.TABLE, Dataset.Kind.VIEW


def tier_field(if_empty: StrOrPromise) -> forms.ChoiceField:
    choices = [("", if_empty), *raw_choices(Tier.values)]
    return forms.ChoiceField(label=_("Tier"), choices=choices, required=False)


class BirthForm(forms.Form):
    schema = SchemaField(Privilege.CREATE, label=_("Schema"), empty_label=None)
    name = forms.CharField(label=_("Name"))
    kind = forms.ChoiceField(label=_("Kind"), choices=translated_choices(Dataset.Kind.values))
    storage_backend = forms.ChoiceField(
        label=_("Substrate"), choices=raw_choices(SUBSTRATES[TABLE]), required=False
    )
    columns = textarea_field(
        _("Columns"),
        rows=5,
        required=False,
        help_text=_("One on each line: a name, then a type. For example: price decimal(9,2)"),
    )
    identity = forms.CharField(
        label=_("Identity"),
        required=False,
        help_text=_("The columns that tell one row from another, with commas between."),
    )
    view_definition = textarea_field(_("SQL"), rows=5, required=False, max_length=100_000)
    tier = tier_field(_("from its sources or its name"))

    # The page shows these only for the kind that has them.
    ONLY_FOR = {
        "storage_backend": TABLE,
        "columns": TABLE,
        "identity": TABLE,
        "view_definition": VIEW,
    }

    def fields_with_kind(self) -> list[tuple[forms.BoundField, str | None]]:
        return [(field, self.ONLY_FOR.get(field.name)) for field in self]

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        for name, kind in self.ONLY_FOR.items():
            if values.get("kind") != kind:
                values[name] = ""
        try:
            values["shape"] = _shape(values.pop("columns", ""), values.pop("identity", ""))
        except BadRequest as error:
            self.add_error("columns", str(error))
        return values


def create(request: Request) -> HttpResponse:
    def act(schema: Schema, **asked: Any) -> HttpResponse:
        given = {name: value for name, value in asked.items() if value}
        new = NewObject(workspace=str(schema.catalog.workspace_id), schema=str(schema.id), **given)
        dataset = create_checked(new, actor=request.user)
        return succeed(request, _("Created."), "console:dataset", dataset.id)

    title, has_schema = _("New dataset"), Schema.objects.exists()
    return form_page(request, title, BirthForm, act, "datasets/new", has_schema=has_schema)


def _shape(columns: str, identity: str) -> Shape | None:
    lines = [line.strip().partition(" ") for line in columns.splitlines() if line.strip()]
    declared = [{"name": name, "type": kind.strip()} for name, _space, kind in lines]
    keys = [name.strip() for name in identity.split(",") if name.strip()]
    return Shape.parse(declared, keys) if declared else None
