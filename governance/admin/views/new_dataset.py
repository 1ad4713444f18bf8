"""The forms that create a dataset through the gate: from its columns, or from a file."""

import json
from dataclasses import fields
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django_htmx.http import HttpResponseClientRedirect
from django_stubs_ext import StrOrPromise

from governance.admin.forms import SchemaField, raw_choices, textarea_field, translated_choices
from governance.admin.shortcuts import (
    REFUSALS,
    Request,
    bound_form,
    form_page,
    fragment,
    render,
    succeed,
)
from governance.door import uploads
from governance.gate.births import SUBSTRATES, NewObject, create_object
from governance.models import Dataset, Principal, Privilege, Schema, Tier
from governance.refusals import Invalid, as_refusal
from storage.errors import BadRequest
from storage.rows.shape import Shape
from storage.rows.types import PRIMITIVES
from storage.uploads import limits, options
from storage.uploads.grid import MAX_FOOTER_ROWS
from storage.uploads.options import ExaminedFile, Options

TABLE, VIEW = Dataset.Kind.TABLE, Dataset.Kind.VIEW
OPTIONS = [each.name for each in fields(Options) if each.name != "types"]
TYPES = [*PRIMITIVES, "decimal(18,2)", "decimal(38,9)"]


def _option(label: StrOrPromise, values: Any) -> forms.ChoiceField:
    choices = [("", _("from the file")), *translated_choices(values)]
    return forms.ChoiceField(label=label, choices=choices, required=False)


def _tier(if_empty: StrOrPromise) -> forms.ChoiceField:
    choices = [("", if_empty), *raw_choices(Tier.values)]
    return forms.ChoiceField(label=_("Tier"), choices=choices, required=False)


def _count(label: StrOrPromise, least: int, most: int) -> forms.IntegerField:
    return forms.IntegerField(label=label, min_value=least, max_value=most, required=False)


class UploadForm(forms.Form):
    file = forms.FileField(
        label=_("File"), help_text=_("CSV, TSV, JSON Lines, a JSON array, Parquet or xlsx.")
    )
    schema = SchemaField(Privilege.CREATE, label=_("Schema"), empty_label=None)
    name = forms.CharField(label=_("Name"), required=False)
    storage_backend = forms.ChoiceField(
        label=_("Substrate"), choices=raw_choices(SUBSTRATES[TABLE])
    )
    tier = _tier(_("from its name"))

    dates = _option(_("Dates"), options.DATES)
    decimal = _option(_("Decimal"), options.DECIMALS)
    delimiter = _option(_("Delimiter"), options.DELIMITERS)
    encoding = _option(_("Encoding"), options.ENCODINGS)
    sheet = forms.CharField(label=_("Sheet"), required=False, strip=False)
    header_row = _count(_("Header row"), 0, limits.MAX_ROWS)
    first_row = _count(_("First row"), 1, limits.MAX_ROWS)
    footer_rows = _count(_("Footer rows"), 0, MAX_FOOTER_ROWS)


def upload(request: Request) -> HttpResponse:
    """Shows the upload form. A POST creates the table if it asks to, or else previews it.

    The file stays in the browser, and is sent again with each change.
    """
    form = bound_form(request, UploadForm, files=request.FILES or None)
    if request.method != "POST":
        return render(
            request,
            "uploads/new",
            _("Upload a file"),
            form=form,
            place=[field for field in form if field.name not in OPTIONS],
            reading=[field for field in form if field.name in OPTIONS],
            has_schema=Schema.objects.exists(),
            largest=limits.MAX_FILE_BYTES,
        )
    if not form.is_valid():
        raise Invalid.of(form.errors)
    asked, chosen = form.cleaned_data, _chosen_types(request)
    shown: dict[str, Any] = {}
    try:
        if "create" in request.POST:
            return _created(request, *uploads.upload(*_upload(asked, chosen), actor=request.user))
    except REFUSALS as error:
        shown["refusal"] = as_refusal(error)
    try:
        reading = shown["reading"] = _preview(asked, chosen, request.user)
        shown["columns"] = [
            (column, _type_choices(column.name), chosen.get(column.name))
            for column in reading.shape.columns
        ]
        shown["rows"] = [list(row.values()) for row in uploads.first_rows(reading)]
    except REFUSALS as error:
        shown["refusal"] = as_refusal(error)
    return fragment(request, "uploads/_preview", **shown)


def _upload(asked: dict[str, Any], types: dict[str, str]) -> tuple[Any, NewObject, Options]:
    new = NewObject(
        workspace=str(asked["schema"].catalog.workspace_id),
        schema=str(asked["schema"].id),
        name=asked["name"],
        storage_backend=asked["storage_backend"],
        tier=asked["tier"] or None,
    )
    given = {name: asked[name] for name in OPTIONS if asked[name] != ""}
    return asked["file"].file, new, Options(types=types, **given)


def _preview(asked: dict[str, Any], chosen: dict[str, str], user: Principal) -> ExaminedFile:
    try:
        return uploads.preview(*_upload(asked, chosen), actor=user)
    except Invalid as refusal:
        if "types" not in refusal.fields:
            raise
    chosen.clear()  # They were chosen for another file, sheet or header.
    return uploads.preview(*_upload(asked, chosen), actor=user)


def _type_choices(column: str) -> list[tuple[str, str]]:
    """Each value is JSON, since a form would alter the line breaks and quotes in a name."""
    return [(json.dumps([column, kind]), kind) for kind in TYPES]


def _chosen_types(request: Request) -> dict[str, str]:
    try:
        pairs = map(json.loads, filter(None, request.POST.getlist("types")))
        return {str(column): str(kind) for column, kind in pairs}
    except (TypeError, ValueError):
        raise Invalid(str(_("Choose each column's type from its list."))) from None


def _created(request: Request, dataset: Dataset, reading: ExaminedFile) -> HttpResponse:
    messages.success(request, _("Created, with %(n)s rows.") % {"n": f"{reading.row_count:,}"})
    return HttpResponseClientRedirect(reverse("console:dataset", args=[dataset.id]))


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
    tier = _tier(_("from its sources or its name"))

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
        dataset = create_object(new, actor=request.user)
        return succeed(request, _("Created."), "console:dataset", dataset.id)

    title, has_schema = _("New dataset"), Schema.objects.exists()
    return form_page(request, title, BirthForm, act, "datasets/new", has_schema=has_schema)


def _shape(columns: str, identity: str) -> Shape | None:
    lines = [line.strip().partition(" ") for line in columns.splitlines() if line.strip()]
    declared = [{"name": name, "type": kind.strip()} for name, _space, kind in lines]
    keys = [name.strip() for name in identity.split(",") if name.strip()]
    return Shape.parse(declared, keys) if declared else None
