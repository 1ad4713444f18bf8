"""The cells of one sheet of an xlsx workbook, as the text that their values are written in."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from typing import Any, BinaryIO

from defusedxml.ElementTree import iterparse
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from storage.errors import BadRequest, StorageError
from storage.uploads.grid import Row
from storage.uploads.options import MIB, NeedsOption, OverLimit, check_extent, check_packing
from storage.uploads.type_inference import Stored

# All but the sheets is held in memory, the shared strings above all.
MAX_HELD_BYTES = 128 * MIB
MAX_SHEET_ROWS = 2**20

_ZERO_PADDED = re.compile("0{2,}")


class Sheet:
    def __init__(self, file: BinaryIO, size: int, name: str | None) -> None:
        self.notes: list[str] = []
        with _reading(), warnings.catch_warnings(action="ignore"):
            _check_archive(file, size)
            reader = _Reader(file, read_only=True, keep_links=False)
            reader.read()
        self._book = reader.wb
        self._sheet = self._choose(name)

    def rows(self) -> Iterator[Row]:
        return self._rows(self._sheet)

    def _choose(self, name: str | None) -> Any:
        sheets = {sheet.title: sheet for sheet in self._book.worksheets}
        if name is not None:
            if name not in sheets:
                raise NeedsOption("sheet", f"There is no sheet {name!r}, only {_listed(sheets)}.")
            return sheets[name]
        visible = (sheet for sheet in sheets.values() if sheet.sheet_state == "visible")
        filled = {s.title: s for s in visible if any(row.filled for row in self._rows(s))}
        if len(filled) > 1:
            raise NeedsOption("sheet", f"The workbook has {_listed(filled)}. Set sheet to one.")
        if not filled:
            raise BadRequest("No visible sheet of the workbook has any rows.")
        [(title, sheet)] = filled.items()
        if len(sheets) > 1:
            self.notes.append(f"The sheet {title!r} was read. The others are empty or hidden.")
        return sheet

    def _rows(self, sheet: Any) -> Iterator[Row]:
        with _reading(), sheet._get_source() as source:
            parser = _Parser(
                source,
                sheet._shared_strings,
                data_only=True,
                epoch=self._book.epoch,
                date_formats=self._book._date_formats,
                timedelta_formats=self._book._timedelta_formats,
            )
            for seen, (line, cells) in enumerate(parser.parse()):
                if seen == MAX_SHEET_ROWS:
                    raise OverLimit(f"A sheet has at most {MAX_SHEET_ROWS:,} rows.")
                parser.row_dimensions.clear()
                texts = {
                    cell["column"]: _text(ReadOnlyCell(sheet, **cell))
                    for cell in cells
                    if cell["value"] is not None
                }
                check_extent(columns=(width := max(texts, default=0)))
                yield Row(line, [texts.get(column) for column in range(1, width + 1)])
            merged = parser.merged_cells.mergeCell if parser.merged_cells else ()
            if down := next((cells for cells in merged if cells.max_row > cells.min_row), None):
                self.notes.append(f"Of merged cells, as in {down.ref}, only the first has a value.")


class _Reader(ExcelReader):
    """Keeps shared text as it is stored. openpyxl deletes every `x005F_`, escape or not."""

    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName.removeprefix("/")) as source:
                for _, element in iterparse(source):
                    if element.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(element).content)
                        element.clear()


class _Parser(WorkSheetParser):
    """openpyxl's public rows trust the sheet's stated size, keep every row's height, and read a
    formula that was never calculated as empty."""

    def parse_cell(self, element: Any) -> Any:
        is_blank = not element.findtext(VALUE_TAG) and element.get("t") != "str"
        if is_blank and element.find(FORMULA_TAG) is not None:
            raise BadRequest(
                f"Cell {element.get('r')} has a formula that was never calculated. "
                "Open the workbook in a spreadsheet program, and save it again."
            )
        return super().parse_cell(element)


def _text(cell: Any) -> str:
    match value := cell.value:
        case bool():
            return str(value).lower()
        case int() | float() if value % 1 == 0 and abs(value) < 10**15:
            padded = _ZERO_PADDED.fullmatch(cell.number_format)
            return f"{int(value):0{len(padded[0]) if padded else 1}d}"
        case float():
            return Stored(value)
        case datetime() if value.time() == time() and "h" not in cell.number_format.lower():
            return value.date().isoformat()
        case date() | time():
            return str(value.isoformat())
        case timedelta():
            minutes, seconds = divmod(abs(value).total_seconds(), 60)
            sign = "-" if value.days < 0 else ""
            return f"{sign}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(
                ".000"
            )
    # An escape is a unit of UTF-16, so two may make one character.
    text: str = unescape(str(value))
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


def _check_archive(file: BinaryIO, size: int) -> None:
    """The stated sizes can be trusted: zipfile reads no further than they say."""
    with zipfile.ZipFile(file) as archive:
        parts = {part.filename: part.file_size for part in archive.infolist()}
    if not any(name.endswith("workbook.xml") for name in parts):
        raise BadRequest("The file is a zip archive, but not xlsx. Unpack it, or save it as xlsx.")
    check_packing(size, sum(parts.values()))
    held = sum(n for name, n in parts.items() if not re.match("xl/(worksheets|media)/", name))
    if held > MAX_HELD_BYTES:
        raise OverLimit(
            f"The workbook's text and styles are over {MAX_HELD_BYTES >> 20} MiB. Save it as CSV."
        )


def _listed(sheets: dict[str, Any]) -> str:
    return ", ".join(map(repr, list(sheets)[:20]))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except Exception as error:  # openpyxl lets through whatever damage causes.
        raise BadRequest(f"The workbook is damaged: {error!s:.200}. Save it again.") from None
