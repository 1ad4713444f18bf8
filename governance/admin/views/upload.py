"""The forms that read a file: into a new table, or in the place of a table's rows.

A POST previews the file unless it asks to save. The file stays in the browser, and is sent again
with each change.
"""

import json
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django_htmx.http import HttpResponseClientRedirect
from django_stubs_ext import StrOrPromise

from governance.access.privileges import visible_dataset
from governance.admin.forms import SchemaField, raw_choices, translated_choices
from governance.admin.shortcuts import (
    REFUSALS,
    Request,
    bound_form,
    fragment,
    render,
)
from governance.admin.views.new_dataset import tier_field
from governance.door import uploads
from governance.door.replacing import replaceable_shape
from governance.gate.births import SUBSTRATES, NewObject
from governance.models import Dataset, Privilege, Schema
from governance.refusals import Invalid, as_refusal
from storage.rows.types import PRIMITIVES
from storage.uploads import limits, options
from storage.uploads.grid import MAX_FOOTER_ROWS
from storage.uploads.options import ExaminedFile, Options

OPTIONS = [each.name for each in fields(Options) if each.name not in ("types", "optional")]
TYPES = [*PRIMITIVES, "decimal(18,2)", "decimal(38,9)"]


def _option(label: StrOrPromise, values: Any) -> forms.ChoiceField:
    choices = [("", _("from the file")), *translated_choices(values)]
    return forms.ChoiceField(label=label, choices=choices, required=False)


def _count(label: StrOrPromise, least: int, most: int) -> forms.IntegerField:
    return forms.IntegerField(label=label, min_value=least, max_value=most, required=False)


class FileForm(forms.Form):
    file = forms.FileField(
        label=_("File"), help_text=_("CSV, TSV, JSON Lines, a JSON array, Parquet or xlsx.")
    )
    dates = _option(_("Dates"), options.DATES)
    decimal = _option(_("Decimal"), options.DECIMALS)
    delimiter = _option(_("Delimiter"), options.DELIMITERS)
    encoding = _option(_("Encoding"), options.ENCODINGS)
    sheet = forms.CharField(label=_("Sheet"), required=False, strip=False)
    header_row = _count(_("Header row"), 0, limits.MAX_ROWS)
    first_row = _count(_("First row"), 1, limits.MAX_ROWS)
    footer_rows = _count(_("Footer rows"), 0, MAX_FOOTER_ROWS)


class NewTableForm(FileForm):
    schema = SchemaField(Privilege.CREATE, label=_("Schema"), empty_label=None)
    name = forms.CharField(label=_("Name"), required=False)
    storage_backend = forms.ChoiceField(
        label=_("Substrate"), choices=raw_choices(SUBSTRATES[Dataset.Kind.TABLE])
    )
    tier = tier_field(_("from its name"))


def create(request: Request) -> HttpResponse:
    form = bound_form(request, NewTableForm, files=request.FILES or None)
    if request.method != "POST":
        return _page(request, _("Upload a file"), form, has_schema=Schema.objects.exists())
    asked = _cleaned(form)
    new = NewObject.within(
        asked["schema"],
        asked["name"],
        storage_backend=asked["storage_backend"],
        tier=asked["tier"] or None,
    )
    file, actor = asked["file"].file, request.user

    def save(chosen: Options) -> HttpResponse:
        dataset, reading = uploads.upload(file, new, chosen, actor=actor)
        return _saved(request, dataset, _("Created, with %(n)s rows."), reading)

    return _answer(request, asked, save, partial(uploads.preview, file, new, actor=actor))


def replace(request: Request, dataset: UUID) -> HttpResponse:
    found, actor = visible_dataset(request.user, dataset), request.user
    replaceable_shape(found, actor=actor)
    form = bound_form(request, FileForm, files=request.FILES or None)
    if request.method != "POST":
        title = _("Replace the rows of %(name)s") % {"name": found.name}
        return _page(request, title, form, dataset=found)
    asked = _cleaned(form)
    file = asked["file"].file

    def save(chosen: Options) -> HttpResponse:
        _dataset, reading = uploads.upload_into(file, found, chosen, actor=actor)
        return _saved(request, found, _("Replaced. It now has %(n)s rows."), reading)

    preview = partial(uploads.preview_into, file, found, actor=actor)
    return _answer(request, asked, save, preview, dataset=found)


def _page(request: Request, title: StrOrPromise, form: FileForm, **more: Any) -> HttpResponse:
    return render(
        request,
        "uploads/new",
        title,
        form=form,
        place=[field for field in form if field.name not in OPTIONS],
        reading=[field for field in form if field.name in OPTIONS],
        largest=limits.MAX_FILE_BYTES,
        **more,
    )


def _cleaned(form: FileForm) -> dict[str, Any]:
    if not form.is_valid():
        raise Invalid.of(form.errors)
    return form.cleaned_data


def _answer(
    request: Request,
    asked: dict[str, Any],
    save: Callable[[Options], HttpResponse],
    preview: Callable[[Options], ExaminedFile],
    **shown: Any,
) -> HttpResponse:
    types = _chosen_types(request)
    given = {name: asked[name] for name in OPTIONS if asked[name] != ""}
    try:
        if "create" in request.POST:
            return save(Options(types=types, **given))
    except REFUSALS as error:
        shown["refusal"] = as_refusal(error)
    try:
        try:
            reading = preview(Options(types=types, **given))
        except Invalid as refusal:
            if "types" not in refusal.fields:
                raise
            # They were chosen for another file, sheet or header.
            reading, types = preview(Options(**given)), {}
        shown["reading"] = reading
        shown["columns"] = [
            (column, _type_choices(column.name), types.get(column.name))
            for column in reading.shape.columns
        ]
        shown["rows"] = [list(row.values()) for row in uploads.first_rows(reading)]
    except REFUSALS as error:
        shown["refusal"] = as_refusal(error)
    return fragment(request, "uploads/_preview", **shown)


def _type_choices(column: str) -> list[tuple[str, str]]:
    """Each value is JSON, since a form would alter the line breaks and quotes in a name."""
    return [(json.dumps([column, kind]), kind) for kind in TYPES]


def _chosen_types(request: Request) -> dict[str, str]:
    try:
        pairs = map(json.loads, filter(None, request.POST.getlist("types")))
        return {str(column): str(kind) for column, kind in pairs}
    except (TypeError, ValueError):
        raise Invalid(str(_("Choose each column's type from its list."))) from None


def _saved(
    request: Request, dataset: Dataset, message: StrOrPromise, reading: ExaminedFile
) -> HttpResponse:
    messages.success(request, message % {"n": f"{reading.row_count:,}"})
    return HttpResponseClientRedirect(reverse("console:dataset", args=[dataset.id]))
