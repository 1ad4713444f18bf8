"""The SQL editor: run, compare, export, and the caller's own history."""

from codecs import BOM_UTF8
from dataclasses import replace
from typing import Any

from django import forms
from django.conf import settings
from django.http import HttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext_lazy as _

from governance.access.places import full_name, schemas_seen
from governance.access.privileges import visible_datasets
from governance.admin.forms import SchemaField, offered_to, raw_choices
from governance.admin.shortcuts import Request, bound_form, cleaned_post, fragment, render
from governance.models import Dataset, Port
from governance.refusals import Conflict, QueryLimit
from governance.sql import equivalence, gateway, history
from governance.sql.engines import DEFAULT, installed
from governance.sql.gateway import QueryRequest
from governance.sql.statements import parse_query, quoted
from storage.rows.exports import FORMATS, export

SHOWN_ROWS = 500
LISTED_TABLES = 200
LISTED_QUERIES = 15
EXPORTS = {
    "csv": _("CSV for spreadsheets: ' before =, + and -"),
    "raw-csv": _("CSV, exactly as it is"),
    "jsonl": "JSON Lines",
    "parquet": "Parquet",
}


class PlaceForm(forms.Form):
    schema = SchemaField(label=_("Schema"), empty_label=None)


class SqlForm(PlaceForm):
    engine = forms.ChoiceField(
        label=_("Engine"),
        choices=lambda: [("", _("the tables' own")), *raw_choices(installed())],
        required=False,
    )
    port = forms.ModelChoiceField(
        Port.objects.order_by("name"),
        label=_("Port"),
        to_field_name="name",
        empty_label=_("none"),
        required=False,
    )
    sql = forms.CharField(
        label=_("SQL"), widget=forms.Textarea({"rows": 8, "class": "mono", "spellcheck": "false"})
    )
    id = forms.UUIDField(required=False, widget=forms.HiddenInput)


class CancelForm(forms.Form):
    query = forms.UUIDField()


def editor(request: Request) -> HttpResponse:
    if request.method != "POST":
        form = bound_form(request, SqlForm)
        ready = schemas_seen(request.user).exists()
        return render(request, "sql/editor", _("SQL"), form=form, ready=ready)
    ask = _ask(cleaned_post(request, SqlForm))
    if "compare" in request.POST:
        evidence = equivalence.compare(ask, ask.engine or DEFAULT, actor=request.user)
        tables = list(Dataset.objects.filter(id__in=evidence.datasets))
        movable = [each for each in tables if gateway.engine_of([each]) != evidence.candidate]
        return fragment(request, "sql/_comparison", evidence=evidence, movable=movable)
    if "export" in request.POST:
        return _export(request, ask)
    shown = replace(ask, limit=min(SHOWN_ROWS, settings.SQL_ROWS))
    answer = gateway.run(shown, actor=request.user)
    result = {"columns": answer.result.columns, "values": answer.result.values()}
    return fragment(
        request, "sql/_answer", answer=answer, ask=request.POST, exports=EXPORTS, **result
    )


def tables(request: Request) -> HttpResponse:
    place, search = offered_to(request.user, PlaceForm(request.GET)), request.GET.get("search", "")
    found = visible_datasets(request.user).filter(
        schema=place.cleaned_data["schema"] if place.is_valid() else None,
        schema__isnull=False,
        name__icontains=search,
    )
    listed = list(found.exclude(kind=Dataset.Kind.VOLUME).order_by("name")[: LISTED_TABLES + 1])
    shown = [(each, quoted(each.name), _columns(each)) for each in listed[:LISTED_TABLES]]
    return fragment(request, "sql/_tables", tables=shown, more=len(listed) > LISTED_TABLES)


def queries(request: Request) -> HttpResponse:
    """Lists the user's own queries, and others' that they may stop. A POST cancels one."""
    if request.method == "POST":
        history.cancel(cleaned_post(request, CancelForm)["query"], actor=request.user)
    own = history.visible_queries(request.user).filter(principal=request.user)
    listed = list(own[:LISTED_QUERIES])
    schemas = schemas_seen(request.user).select_related("catalog__workspace")
    places = schemas.in_bulk({each.schema_id for each in listed})
    lines = [(q, full_name(places[q.schema_id]) if q.schema_id in places else "") for q in listed]
    running = history.visible_queries(request.user).filter(state="running")
    others = running.exclude(principal=request.user)
    return fragment(request, "sql/_history", queries=lines, others=others)


def _ask(values: dict[str, Any]) -> QueryRequest:
    return QueryRequest(
        workspace=str(values["schema"].catalog.workspace_id),
        schema=str(values["schema"].id),
        sql=values["sql"],
        engine=values["engine"] or None,
        port=values["port"].name if values["port"] else None,
        id=values["id"],
    )


def _export(request: Request, ask: QueryRequest) -> HttpResponse:
    """Sends the answer as a file. That carries no warning, so one that may lack rows is refused."""
    parse_query(ask.sql)
    answer = gateway.run(replace(ask, limit=settings.SQL_ROWS), actor=request.user)
    if answer.result.truncated:
        advice = _(
            "An export holds at most %s rows. Add a LIMIT, or save the answer "
            "with CREATE TABLE AS and stream that table."
        )
        raise QueryLimit(advice % f"{settings.SQL_ROWS:,}")
    if warned := next((source for source in answer.sources if source.warning), None):
        advice = _(
            "%(table)s may lack rows, so it is not exported. Settle its %(kind)s finding first."
        )
        raise Conflict(advice % {"table": warned.name, "kind": warned.warning})
    rows, name = answer.result.rows, request.POST["export"] or "csv"
    body = list(export(rows.schema, rows.to_batches(), name))
    if name == "csv":
        body.insert(0, BOM_UTF8)  # Excel needs the mark to read UTF-8.
    file = FORMATS[name]
    headers = {"Content-Disposition": content_disposition_header(True, f"answer.{file.extension}")}
    return HttpResponse(body, file.media_type, headers=headers)


def _columns(dataset: Dataset) -> list[tuple[str, str, Any]]:
    """Lists a dataset's columns, or none if another writer has left other JSON there."""
    try:
        pairs = [(each["name"], each["type"]) for each in dataset.shape["columns"]]
        return [
            (name, quoted(name), kind if isinstance(kind, str) else kind["type"])
            for name, kind in pairs
        ]
    except (AttributeError, KeyError, TypeError):
        return []
