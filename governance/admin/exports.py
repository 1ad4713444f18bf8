"""Sends a filtered list as a CSV file, as it is read."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _

from governance.admin.columns import CsvColumns, value_at
from storage.rows.exports import FORMATS, export

MAX_EXPORTED = 100_000
BATCH = 1000

WithDetails = Callable[[list[Any]], list[Any]]


def csv_response(
    name: str, rows: QuerySet[Any], columns: CsvColumns, with_details: WithDetails
) -> StreamingHttpResponse:
    cut = _("TRUNCATED after %d rows. Narrow the filters to get the rest.") % MAX_EXPORTED
    schema = pa.schema((heading, pa.string()) for heading in columns)
    batches = (
        pa.RecordBatch.from_pylist(records, schema)
        for records in _records(rows, columns, with_details, cut)
    )
    return StreamingHttpResponse(
        chain([BOM_UTF8], export(schema, batches, "csv")),  # Excel needs the mark to read UTF-8.
        FORMATS["csv"].media_type,
        headers={"Content-Disposition": content_disposition_header(True, name)},
    )


def _records(
    found: QuerySet[Any], columns: CsvColumns, with_details: WithDetails, cut: str
) -> Iterator[list[dict[str, str | None]]]:
    rows = found[: MAX_EXPORTED + 1].iterator(BATCH)
    allowed = islice(rows, MAX_EXPORTED)
    while batch := list(islice(allowed, BATCH)):
        yield [
            {
                name: _text(of(row) if callable(of) else value_at(row, of))
                for name, of in columns.items()
            }
            for row in with_details(batch)
        ]
    if list(rows):
        yield [{next(iter(columns)): cut}]


def _text(value: object) -> str | None:
    match value:
        case None:
            return None
        case datetime():  # A spreadsheet takes a time with a zone for text.
            return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
        case bool() | dict() | list():
            return json.dumps(value, ensure_ascii=False)
    return str(value)
