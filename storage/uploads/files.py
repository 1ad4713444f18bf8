"""Tells a file's format by its content, and reads it."""

import io
import re
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from storage.errors import BadRequest, OverLimit
from storage.messages import _
from storage.uploads import text_files
from storage.uploads.grid import Grid
from storage.uploads.json_records import SPACE, read_records
from storage.uploads.limits import MAX_FILE_BYTES
from storage.uploads.options import ExaminedFile, Notes, Options
from storage.uploads.parquet import read_parquet
from storage.uploads.text_files import find_encoding
from storage.uploads.type_inference import read_grid

_UNREAD = {
    b"\xd0\xcf\x11\xe0": _("an old .xls workbook, or one with a password"),
    b"\x1f\x8b": _("compressed with gzip"),
    b"\x28\xb5\x2f\xfd": _("compressed with zstd"),
    b"%PDF-": _("a PDF"),
    b"\x89PNG": _("an image"),
    b"\xff\xd8\xff": _("an image"),
    b"ARROW1": _("in Arrow's format"),
    b"Obj\x01": _("in Avro's format"),
    b"SQLite format 3": _("a SQLite database"),
}
_JSON = re.compile(SPACE.pattern + r'(?:\{\s*["\'}]|\[\s*[\[{\]"\d])')
_MARKUP = re.compile(r"(?i)\s*<(?:\?xml|!doctype|html|table)")


def examine(file: BinaryIO, options: Options) -> ExaminedFile:
    """Makes the first pass. It looks at every row, and holds only a block of them at a time."""
    size = file.seek(0, io.SEEK_END)
    if size > MAX_FILE_BYTES:
        why = _("A file is at most {most:,} MiB. Append the rest later.")
        raise OverLimit(why.format(most=MAX_FILE_BYTES >> 20))
    file.seek(0)
    start = file.read(16)
    if re.match(rb"PAR1[\x00-\x08\x15]", start):
        return read_parquet(file, size, options)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _read_workbook(file, size, options)
    for magic, kind in _UNREAD.items():
        if start.startswith(magic):
            raise _unread(kind)
    return _read_text(file, options)


def _read_workbook(file: BinaryIO, size: int, options: Options) -> ExaminedFile:
    from storage.uploads.workbook import Sheet  # openpyxl is slow to import

    sheet = Sheet(file, size, options.sheet)
    reading = read_grid(
        "xlsx", lambda: Grid(sheet.rows(), options, is_sheet=True), options, Notes()
    )
    return replace(reading, notes=(*sheet.notes, *reading.notes))


def _read_text(file: BinaryIO, options: Options) -> ExaminedFile:
    notes = Notes()
    encoding = find_encoding(file, options, notes)
    texts = partial(text_files.texts_of, file, encoding)
    start = next(texts())
    if _JSON.match(start):
        return read_records(texts, options, notes)
    if _MARKUP.match(start):
        raise _unread(_("HTML or XML"))
    delimiter = text_files.find_delimiter(file, encoding, options)

    def grid() -> Grid:
        rows = text_files.delimited_rows(file, encoding, delimiter, options)
        return Grid(rows, options, is_sheet=False)

    name = "tsv" if delimiter[0] == "\t" else "csv"
    return read_grid(name, grid, options, notes, commas=delimiter[0] == ",")


def _unread(kind: str) -> BadRequest:
    why = _("The file is {kind}. Save it as CSV, JSON Lines, Parquet or plain xlsx.")
    return BadRequest(why.format(kind=kind))
