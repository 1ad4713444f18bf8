"""A table, view or volume, through the gate."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import SchemaField, plain, prose, worded
from governance.admin.frame import Request, bound, done, render, submit
from governance.gate.births import SUBSTRATES, NewObject, create_object
from governance.models import Dataset, Schema, Tier
from storage.errors import BadRequest
from storage.rows.shape import Shape

TABLE, VIEW = Dataset.Kind.TABLE, Dataset.Kind.VIEW


class BirthForm(forms.Form):
    schema = SchemaField(label=_("Schema"), empty_label=None)
    name = forms.CharField(label=_("Name"))
    kind = forms.ChoiceField(label=_("Kind"), choices=worded(Dataset.Kind.values))
    storage_backend = forms.ChoiceField(
        label=_("Substrate"), choices=plain(SUBSTRATES[TABLE]), required=False
    )
    columns = prose(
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
    view_definition = prose(_("SQL"), rows=5, required=False, max_length=100_000)
    tier = forms.ChoiceField(
        label=_("Tier"),
        choices=[("", _("from its sources or its name")), *plain(Tier.values)],
        required=False,
    )

    # The page shows these only for the kind that has them.
    ONLY_FOR = {
        "storage_backend": TABLE,
        "columns": TABLE,
        "identity": TABLE,
        "view_definition": VIEW,
    }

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
    form = bound(request, BirthForm)

    def act(schema: Schema, **asked: Any) -> HttpResponse:
        given = {name: value for name, value in asked.items() if value}
        new = NewObject(workspace=str(schema.catalog.workspace_id), schema=str(schema.id), **given)
        dataset = create_object(new, actor=request.user)
        return done(request, _("Created."), "console:dataset", dataset.id)

    return submit(form, act) or render(
        request,
        "datasets/new",
        _("New dataset"),
        form=form,
        fields=[(field, form.ONLY_FOR.get(field.name)) for field in form],
        has_schema=Schema.objects.exists(),
    )


def _shape(columns: str, identity: str) -> Shape | None:
    lines = [line.strip().partition(" ") for line in columns.splitlines() if line.strip()]
    declared = [{"name": name, "type": kind.strip()} for name, _space, kind in lines]
    keys = [name.strip() for name in identity.split(",") if name.strip()]
    return Shape.parse(declared, keys) if declared else None
