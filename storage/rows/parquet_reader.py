"""Reads Parquet in batches of a bounded size, however well the file packs its values.

Arrow takes a number of rows for a batch. This works out how large a row can be at worst: from the
footer, from the longest value of each dictionary, and from the headers of the pages.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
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
from storage.rows.parquet_pages import Page, pages

BUFFER_BYTES = MIB
WORST_BATCH_BYTES = 32 * MIB
# Each column holds a page or two of about this size, whoever wrote the file.
USUAL_PAGE_BYTES = 2 * MIB
# In the bucket a page's header costs a request, so only chunks past both of these are looked into.
REMOTE_CHUNK_BYTES, REMOTE_PACKING = 32 * MIB, 4
_SHORT_VALUE_BYTES = 256


@dataclass(frozen=True)
class _Chunk:
    """One leaf column of one row group."""

    group: int
    leaf: int
    facts: pq.ColumnChunkMetaData
    rows: int
    width: int  # of a decoded value, less any text
    in_list: bool
    pages: list[Page]

    @property
    def plain_bytes(self) -> int:
        """Its decoded size, less the text that a dictionary or a shared prefix repeats."""
        is_text = self.facts.physical_type == "BYTE_ARRAY"
        return int(self.facts.num_values * self.width + is_text * self.unpacked_bytes)

    @property
    def unpacked_bytes(self) -> int:
        return sum(p.unpacked_bytes for p in self.pages) or int(self.facts.total_uncompressed_size)

    @property
    def largest_page(self) -> int:
        """A list's page counts as decoded, since it may be a single row."""
        width = self.width if self.in_list else 0
        return max((max(p.unpacked_bytes, p.values * width) for p in self.pages), default=0)

    @property
    def densest_row(self) -> int:
        """The bytes of a row, where they are most, but for repeated text."""
        usual = self.plain_bytes // self.rows + 1
        if not self.in_list:
            return max([usual, *(p.unpacked_bytes // p.values for p in self.pages if p.values)])
        # Such pages do not say how many rows they hold. Assuming one is slow, so it gets more room.
        if self.plain_bytes > MAX_UNPACKED_AT_ONCE:
            return max(usual, self.largest_page * WORST_BATCH_BYTES // MAX_UNPACKED_AT_ONCE)
        return usual

    def uses(self, encoding: str) -> bool:
        is_text = self.facts.physical_type == "BYTE_ARRAY"
        return is_text and any(encoding in each for each in self.facts.encodings)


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
        for group in range(self.metadata.num_row_groups):
            yield from self.row_group(group, wanted)

    def row_group(
        self, group: int, wanted: list[int], max_rows: int = BATCH_ROWS
    ) -> Iterator[pa.RecordBatch]:
        facts = self.metadata.row_group(group)
        if facts.num_rows < 1:
            return
        chunks = [self._chunk(facts, group, leaf) for leaf in wanted]
        _refuse_large_pages(chunks)
        usual = sum(chunk.plain_bytes for chunk in chunks) // facts.num_rows + 1
        worst = sum(chunk.densest_row + self._repeated_text(chunk) for chunk in chunks) + 1
        rows = max(1, min(max_rows, BATCH_BYTES // usual, WORST_BATCH_BYTES // worst))
        batches = self._source.reader.iter_batches(rows, [group], wanted, use_threads=False)
        yield from rebatch(batches, max_rows) if wanted else batches

    def _chunk(self, group_facts: pq.RowGroupMetaData, group: int, leaf: int) -> _Chunk:
        facts, column = group_facts.column(leaf), self.columns[leaf]
        size, packed = facts.total_uncompressed_size, facts.total_compressed_size
        width = max(8, column.length or 0)
        is_suspect = max(size, facts.num_values * width) > max(
            REMOTE_CHUNK_BYTES, packed * REMOTE_PACKING
        )
        looks = not self._remote or is_suspect or "DELTA_BYTE_ARRAY" in facts.encodings
        found = list(pages(self._file, facts)) if looks else []
        in_list = column.max_repetition_level > 0
        return _Chunk(group, leaf, facts, group_facts.num_rows, width, in_list, found)

    def _repeated_text(self, chunk: _Chunk) -> int:
        """The most bytes that a dictionary, or prefixes shared between values, add to a row."""
        is_coded = chunk.uses("DICTIONARY")
        if not is_coded and not chunk.uses("DELTA_BYTE_ARRAY"):
            return 0
        values = -(-int(chunk.facts.num_values) // chunk.rows)
        # No value is longer than its page.
        longest = max((page.unpacked_bytes for page in chunk.pages), default=chunk.unpacked_bytes)
        if longest * chunk.facts.num_values <= BATCH_BYTES or chunk.uses("DELTA"):
            return longest * values
        longest = self._longest_in_dictionary(chunk)
        if chunk.in_list and longest > _SHORT_VALUE_BYTES and chunk.unpacked_bytes < 64 * MIB:
            return self._largest_list(chunk)
        return longest * values

    def _longest_in_dictionary(self, chunk: _Chunk) -> int:
        """Arrow gives the whole dictionary with the first value that is not null."""
        for batch in self._undecoded(chunk, 16):
            [values] = leaves(batch[0])
            if len(texts := getattr(values, "dictionary", values)):
                return int(pc.max(row_sizes(pa.record_batch([texts], ["texts"]))).as_py())
        return 0

    def _largest_list(self, chunk: _Chunk) -> int:
        batches = self._undecoded(chunk, max(1, BATCH_BYTES // chunk.densest_row))
        largest: int = max((pc.max(row_sizes(batch)).as_py() for batch in batches), default=0)
        if largest > MAX_UNPACKED_AT_ONCE:
            why = _("A row of column {name!r} unpacks to {size:,} bytes. Shorten its list.")
            raise OverLimit(why.format(name=chunk.facts.path_in_schema, size=largest))
        return largest

    def _undecoded(self, chunk: _Chunk, rows: int) -> Iterator[pa.RecordBatch]:
        source = self._open(metadata=self.metadata, read_dictionary=[chunk.leaf])
        yield from source.reader.iter_batches(rows, [chunk.group], [chunk.leaf], use_threads=False)

    def _open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._file,
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=self._int96_unit,
            **options,
        )


def _refuse_large_pages(chunks: list[_Chunk]) -> None:
    """A page is unpacked whole, and one of each column is held at a time."""
    large = [chunk for chunk in chunks if chunk.largest_page > USUAL_PAGE_BYTES]
    if (size := sum(chunk.largest_page for chunk in large)) > MAX_UNPACKED_AT_ONCE:
        why = _(
            "The pages of column {name!r} and those beside it unpack to {size:,} bytes at once. "
            "The limit is {most} MiB. Write the Parquet file with smaller row groups."
        )
        name = max(large, key=lambda chunk: chunk.largest_page).facts.path_in_schema
        raise OverLimit(why.format(name=name, size=size, most=MAX_UNPACKED_AT_ONCE // MIB))
