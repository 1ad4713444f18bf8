"""Writing a stream of rows as Parquet data files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import Record

from storage.errors import BadRequest
from storage.tables.files import file_io, reaching
from storage.tables.metrics import FileMetrics
from storage.tables.partitions import Partition, split

TARGET_FILE = "write.target-file-size-bytes"
ROW_GROUP = "write.parquet.row-group-size-bytes"
MAX_BUFFER_BYTES = 32 * 2**20  # a row group is held in memory, so this also caps its size
MAX_OPEN_FILES = 32

_CODECS = {"uncompressed": "none", **{c: c for c in ("zstd", "snappy", "gzip", "brotli", "lz4")}}


@dataclass
class _OpenFile:
    location: str
    stream: pa.NativeFile
    writer: pq.ParquetWriter
    partition: Partition
    metrics: FileMetrics


class DataFileWriter:
    """`schema` is the table's, with field ids. `new_location` names each file."""

    def __init__(
        self, metadata: TableMetadata, schema: pa.Schema, new_location: Callable[[], str]
    ) -> None:
        self._metadata, self._schema, self._new_location = metadata, schema, new_location
        self._file_size = self._setting(TARGET_FILE, 512 * 2**20)
        self._group_rows = self._setting("write.parquet.row-group-limit", 2**20)
        self._group_size = min(
            self._setting(ROW_GROUP, MAX_BUFFER_BYTES), self._file_size, MAX_BUFFER_BYTES
        )
        codec = metadata.properties.get("write.parquet.compression-codec", "zstd")
        self._codec = _CODECS.get(codec.lower(), "zstd")
        # By the partition's `repr`, in which -0.0 is not 0.0, and NaN is NaN.
        self._open: dict[str, _OpenFile] = {}
        self._written: list[DataFile] = []

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[DataFile]:
        spec, schema = self._metadata.spec(), self._metadata.schema()
        try:
            for group in self._row_groups(batches):
                for partition, rows in split(group, spec, schema):
                    self._add(partition, rows)
            for key in list(self._open):
                self._close(key)
        finally:
            # Left open, an upload would finish on garbage collection, after the clean-up.
            for file in self._open.values():
                for part in (file.writer, file.stream):
                    with suppress(OSError, pa.ArrowException):
                        part.close()
                file.writer.is_open = False
        return self._written

    def _setting(self, name: str, default: int) -> int:
        text = self._metadata.properties.get(name, str(default))
        if not text.isdecimal() or not int(text):
            raise BadRequest(f"The table's {name} must be a positive number, not {text!r}.")
        return int(text)

    def _row_groups(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
        held: list[pa.RecordBatch] = []
        size = 0
        for batch in batches:
            arrays = [a.view(f.type) for a, f in zip(batch.columns, self._schema, strict=True)]
            batch = pa.RecordBatch.from_arrays(arrays, schema=self._schema)
            step = max(1, batch.num_rows * self._group_size // max(batch.nbytes, 1))
            for start in range(0, batch.num_rows, step):
                piece = batch.slice(start, step)
                if held and size + piece.nbytes > self._group_size:
                    yield pa.Table.from_batches(held)
                    held, size = [], 0
                held.append(piece)
                size += piece.nbytes
        if held:
            yield pa.Table.from_batches(held)

    def _add(self, partition: Partition, rows: pa.Table) -> None:
        if (key := repr(partition)) not in self._open:
            if len(self._open) == MAX_OPEN_FILES:
                self._close(next(iter(self._open)))
            metrics = FileMetrics(self._metadata)
            with reaching(location := self._new_location()):
                stream = file_io().new_output(location).create(overwrite=True)
                writer = pq.ParquetWriter(
                    stream,
                    self._schema,
                    compression=self._codec,
                    store_decimal_as_integer=True,
                    data_page_version="1.0",  # Spark cannot read the booleans of version 2 pages.
                    write_statistics=metrics.parquet_statistics,
                )
            self._open[key] = _OpenFile(location, stream, writer, partition, metrics)
        file = self._open[key]
        file.metrics.add(rows)
        with reaching(file.location):
            file.writer.write_table(rows, self._group_rows)
            full = file.stream.tell() >= self._file_size
        if full:
            self._close(key)

    def _close(self, key: str) -> None:
        file = self._open[key]
        with reaching(file.location):
            file.writer.close()
            size = file.stream.tell()
            file.stream.close()
        del self._open[key]
        self._written.append(
            DataFile.from_args(
                content=DataFileContent.DATA,
                file_path=file.location,
                file_format=FileFormat.PARQUET,
                partition=Record(*file.partition),
                file_size_in_bytes=size,
                spec_id=self._metadata.default_spec_id,
                **file.metrics.for_manifest(file.writer.writer.metadata),
            )
        )
