"""A filtered list as a CSV file, sent as it is read."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _

from governance.refusals import Invalid
from storage.rows.exports import FORMATS, export

MAX_EXPORTED = 100_000
BATCH = 1000

# From each heading to the dotted path of its value, or to a function that gives it.
Columns = Mapping[str, str | Callable[[Any], object]]
# Makes a batch of rows into the lines that the columns read, with whatever else they need.
Lines = Callable[[list[Any]], Iterable[Any]]


def named(*same: str, **others: str | Callable[[Any], object]) -> Columns:
    """Columns, of which the first are headed by their attribute's own name."""
    return {name: name for name in same} | others


def exported(
    request: HttpRequest, shown: dict[str, Any], columns: Columns, lines: Lines = list
) -> StreamingHttpResponse | None:
    """The file of a `listing`, if the URL asks for it."""
    if "export" not in request.GET:
        return None
    if errors := shown["filters"].errors:  # An empty file would say that nothing matches.
        raise Invalid.of(errors)
    assert request.resolver_match
    name = f"{request.resolver_match.url_name}.csv"
    cut = _("TRUNCATED after %d rows. Narrow the filters to get the rest.") % MAX_EXPORTED
    schema = pa.schema((heading, pa.string()) for heading in columns)
    batches = (
        pa.RecordBatch.from_pylist(records, schema)
        for records in _records(shown["page"].paginator.rows, columns, lines, cut)
    )
    return StreamingHttpResponse(
        chain([BOM_UTF8], export(schema, batches, "csv")),  # Excel needs the mark to read UTF-8.
        FORMATS["csv"].media_type,
        headers={"Content-Disposition": content_disposition_header(True, name)},
    )


def _records(
    found: QuerySet[Any], columns: Columns, lines: Lines, cut: str
) -> Iterator[list[dict[str, str | None]]]:
    rows = found[: MAX_EXPORTED + 1].iterator(BATCH)
    allowed = islice(rows, MAX_EXPORTED)
    while batch := list(islice(allowed, BATCH)):
        yield [
            {heading: _text(_value(line, column)) for heading, column in columns.items()}
            for line in lines(batch)
        ]
    if list(rows):
        yield [{next(iter(columns)): cut}]


def _value(line: Any, column: str | Callable[[Any], object]) -> object:
    if callable(column):
        return column(line)
    for name in column.split("."):
        line = None if line is None else getattr(line, name)
    return line


def _text(value: object) -> str | None:
    match value:
        case None:
            return None
        case datetime():  # A spreadsheet takes a time with a zone for text.
            return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
        case bool() | dict() | list():
            return json.dumps(value, ensure_ascii=False)
    return str(value)
