"""A table from a file. The file stays in the browser, and is sent again with each change."""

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

from governance.admin.fields import SchemaField, plain, worded
from governance.admin.frame import REFUSALS, Request, bound, fragment, render
from governance.door import uploads
from governance.gate.births import SUBSTRATES, NewObject
from governance.models import Dataset, Principal, Schema, Tier
from governance.refusals import Invalid, as_refusal
from storage.rows.types import PRIMITIVES
from storage.uploads import options
from storage.uploads.grid import MAX_FOOTER_ROWS
from storage.uploads.options import ExaminedFile, Options

OPTIONS = [each.name for each in fields(Options) if each.name != "types"]
TYPES = [*PRIMITIVES, "decimal(18,2)", "decimal(38,9)"]


def _option(label: StrOrPromise, values: Any) -> forms.ChoiceField:
    choices = [("", _("from the file")), *worded(values)]
    return forms.ChoiceField(label=label, choices=choices, required=False)


def _count(label: StrOrPromise, least: int, most: int, **more: Any) -> forms.IntegerField:
    return forms.IntegerField(label=label, min_value=least, max_value=most, required=False, **more)


class UploadForm(forms.Form):
    file = forms.FileField(
        label=_("File"), help_text=_("CSV, TSV, JSON Lines, a JSON array, Parquet or xlsx.")
    )
    schema = SchemaField(label=_("Schema"), empty_label=None)
    name = forms.CharField(label=_("Name"), required=False)
    storage_backend = forms.ChoiceField(
        label=_("Substrate"), choices=plain(SUBSTRATES[Dataset.Kind.TABLE])
    )
    tier = forms.ChoiceField(
        label=_("Tier"), choices=[("", _("from its name")), *plain(Tier.values)], required=False
    )

    dates = _option(_("Dates"), options.DATES)
    decimal = _option(_("Decimal"), options.DECIMALS)
    delimiter = _option(_("Delimiter"), options.DELIMITERS)
    encoding = _option(_("Encoding"), options.ENCODINGS)
    sheet = forms.CharField(label=_("Sheet"), required=False, strip=False)
    header_row = _count(_("Header row"), 0, options.MAX_ROWS)
    first_row = _count(_("First row"), 1, options.MAX_ROWS)
    footer_rows = _count(_("Footer rows"), 0, MAX_FOOTER_ROWS)


def create(request: Request) -> HttpResponse:
    """A POST answers with the preview, unless it asks for the table and gets it."""
    form = bound(request, UploadForm, files=request.FILES or None)
    if request.method != "POST":
        return render(
            request,
            "uploads/new",
            _("Upload a file"),
            place=[field for field in form if field.name not in OPTIONS],
            reading=[field for field in form if field.name in OPTIONS],
            has_schema=Schema.objects.exists(),
            largest=options.MAX_FILE_BYTES,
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
    """As JSON, since a form would alter the line breaks and quotes in a name."""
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
