"""Reads Parquet in batches of a bounded size, however well the file packs its values.

Arrow takes a number of rows for a batch. This works out how large a row can be at worst: from the
footer, from the longest value of each dictionary, and from the headers of the pages.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from storage.errors import OverLimit
from storage.messages import _
from storage.rows.arrays import leaves
from storage.rows.batches import (
    BATCH_BYTES,
    BATCH_ROWS,
    MAX_UNPACKED_AT_ONCE,
    MIB,
    rebatch,
    row_sizes,
)
from storage.rows.parquet_sizes import Chunk, Page, RowGroup, row_groups

BUFFER_BYTES = MIB
WORST_BATCH_BYTES = 32 * MIB
# Each column holds a page or two of about this size, whoever wrote the file.
USUAL_PAGE_BYTES = 2 * MIB
# In the bucket a page's header costs a request, so only chunks past both of these are looked into.
REMOTE_CHUNK_BYTES, REMOTE_PACKING = 32 * MIB, 4
_SHORT_VALUE_BYTES = 256


@dataclass(frozen=True)
class _Column:
    """What is known of one leaf column of one row group. `pages` is empty if none was looked at."""

    group: RowGroup
    leaf: int
    schema: pq.ColumnSchema
    pages: list[Page]

    @property
    def chunk(self) -> Chunk:
        return self.group.chunks[self.leaf]

    @property
    def is_text(self) -> bool:
        return bool(self.schema.physical_type == "BYTE_ARRAY")

    @property
    def in_list(self) -> bool:
        return bool(self.schema.max_repetition_level)

    @property
    def width(self) -> int:
        """The bytes of a decoded value, less any text."""
        return max(8, int(self.schema.length or 0))

    @property
    def unpacked_bytes(self) -> int:
        return sum(page.unpacked_bytes for page in self.pages) or self.chunk.unpacked_bytes

    @property
    def plain_bytes(self) -> int:
        """Its decoded size, less the text that a dictionary or a shared prefix repeats."""
        return self.chunk.values * self.width + self.is_text * self.unpacked_bytes

    @property
    def stated_bytes(self) -> float:
        """Its decoded size by the footer, which is infinite where that does not say."""
        text = self.chunk.text_bytes if self.is_text else 0
        if text is None or self.chunk.shares_prefixes:  # Arrow counts only the suffixes.
            return inf
        return self.chunk.values * self.width + text

    @property
    def largest_page(self) -> int:
        """A list's page counts as decoded, since it may be a single row."""
        width = self.width if self.in_list else 0
        return max((max(p.unpacked_bytes, p.values * width) for p in self.pages), default=0)

    @property
    def densest_row(self) -> int:
        """The bytes of a row, where they are most, but for repeated text."""
        usual = self.plain_bytes // self.group.rows + 1
        if not self.in_list:
            return max([usual, *(p.unpacked_bytes // p.values for p in self.pages if p.values)])
        # Such pages do not say how many rows they hold. Assuming one is slow, so it gets more room.
        if self.plain_bytes > MAX_UNPACKED_AT_ONCE:
            return max(usual, self.largest_page * WORST_BATCH_BYTES // MAX_UNPACKED_AT_ONCE)
        return usual


class ParquetReader:
    """Reads INT96 times as microseconds by default: as nanoseconds, those past 2262 wrap round."""

    def __init__(self, file: BinaryIO, *, remote: bool = False, int96_unit: str = "us") -> None:
        self._file, self._remote, self._int96_unit = file, remote, int96_unit
        self._source = self._open()
        self.metadata: pq.FileMetaData = self._source.metadata
        self.schema: pa.Schema = self._source.schema_arrow
        self.columns: list[pq.ColumnSchema] = list(self._source.schema)

    def leaves_of(self, names: Collection[str]) -> list[int]:
        return [n for n, path in enumerate(self._source.reader.column_paths) if path[0] in names]

    def batches(self, wanted: list[int] | None = None) -> Iterator[pa.RecordBatch]:
        """Reads these leaf columns, or all."""
        wanted = list(range(len(self.columns))) if wanted is None else wanted
        for group in self.row_groups():
            yield from self.read(group, wanted)

    def row_groups(self) -> Iterator[RowGroup]:
        return row_groups(self.metadata)

    def read(
        self, group: RowGroup, wanted: list[int], max_rows: int = BATCH_ROWS
    ) -> Iterator[pa.RecordBatch]:
        if group.rows:
            rows = max(1, min(max_rows, self._rows_at_once(group, wanted)))
            batches = _batches(self._source, group, wanted, rows)
            yield from rebatch(batches, max_rows) if wanted else batches

    def _rows_at_once(self, group: RowGroup, wanted: list[int]) -> int:
        columns = [_Column(group, leaf, self.columns[leaf], []) for leaf in wanted]
        # Carbon's own data files end here.
        if self._remote and (size := sum(c.stated_bytes for c in columns)) <= 2 * WORST_BATCH_BYTES:
            return int(BATCH_BYTES * group.rows // max(size, 1))
        columns = list(map(self._with_pages, columns))
        _refuse_large_pages(columns)
        usual = sum(column.plain_bytes for column in columns) // group.rows
        worst = sum(column.densest_row + self._repeated_text(column) for column in columns)
        return min(BATCH_BYTES // max(usual, 1), WORST_BATCH_BYTES // max(worst, 1))

    def _with_pages(self, column: _Column) -> _Column:
        chunk = column.chunk
        harmless = max(REMOTE_CHUNK_BYTES, chunk.packed_bytes * REMOTE_PACKING)
        if self._remote and column.plain_bytes <= harmless and not chunk.has_deltas:
            return column
        return replace(column, pages=list(chunk.pages(self._file)))

    def _repeated_text(self, column: _Column) -> int:
        """The most bytes that a dictionary, or prefixes shared between values, add to a row."""
        chunk = column.chunk
        if not column.is_text or not (chunk.has_dictionary or chunk.shares_prefixes):
            return 0
        values = -(-chunk.values // column.group.rows)
        # No value is longer than its page.
        longest = max((page.unpacked_bytes for page in column.pages), default=chunk.unpacked_bytes)
        # Arrow cannot read deltas into a dictionary.
        if longest * chunk.values <= BATCH_BYTES or chunk.has_deltas:
            return longest * values
        longest = self._longest_in_dictionary(column)
        if column.in_list and longest > _SHORT_VALUE_BYTES and column.unpacked_bytes < 64 * MIB:
            return self._largest_list(column)
        return longest * values

    def _longest_in_dictionary(self, column: _Column) -> int:
        """Arrow gives the whole dictionary with the first value that is not null."""
        for batch in self._undecoded(column, 16):
            [values] = leaves(batch[0])
            if len(texts := getattr(values, "dictionary", values)):
                return _largest_row(pa.record_batch([texts], ["texts"]))
        return 0

    def _largest_list(self, column: _Column) -> int:
        batches = self._undecoded(column, max(1, BATCH_BYTES // column.densest_row))
        if (largest := max(map(_largest_row, batches), default=0)) > MAX_UNPACKED_AT_ONCE:
            why = _("A row of column {name!r} unpacks to {size:,} bytes. Shorten its list.")
            raise OverLimit(why.format(name=column.schema.path, size=largest))
        return largest

    def _undecoded(self, column: _Column, rows: int) -> Iterator[pa.RecordBatch]:
        source = self._open(metadata=self.metadata, read_dictionary=[column.leaf])
        return _batches(source, column.group, [column.leaf], rows)

    def _open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._file,
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=self._int96_unit,
            **options,
        )


def _batches(
    source: pq.ParquetFile, group: RowGroup, wanted: list[int], rows: int
) -> Iterator[pa.RecordBatch]:
    yield from source.reader.iter_batches(rows, [group.index], wanted, use_threads=False)


def _largest_row(batch: pa.RecordBatch) -> int:
    return pc.max(row_sizes(batch)).as_py() or 0


def _refuse_large_pages(columns: list[_Column]) -> None:
    """A page is unpacked whole, and one of each column is held at a time."""
    large = [column for column in columns if column.largest_page > USUAL_PAGE_BYTES]
    if (size := sum(column.largest_page for column in large)) > MAX_UNPACKED_AT_ONCE:
        why = _(
            "The pages of column {name!r} and those beside it unpack to {size:,} bytes at once. "
            "The limit is {most} MiB. Write the Parquet file with smaller row groups."
        )
        name = max(large, key=lambda column: column.largest_page).schema.path
        raise OverLimit(why.format(name=name, size=size, most=MAX_UNPACKED_AT_ONCE // MIB))
