"""Opens a user's Parquet file for reading as a stream."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from storage.errors import BadRequest

BUFFER_BYTES = 2**20


def open_parquet(file: BinaryIO, *, as_dictionary: Sequence[str] = ()) -> pq.ParquetFile:
    """INT96 times are read as microseconds: as nanoseconds, those past 2262 would wrap round."""
    return _open(file, "us", read_dictionary=list(as_dictionary))


def refuse_nanoseconds(file: BinaryIO) -> None:
    """Refuses an INT96 time that `open_parquet` would cut short."""
    coarse, fine = _open(file, "us"), _open(file, "ns")
    for column in coarse.schema:
        if column.physical_type != "INT96":
            continue
        times = (_times(each, column.path) for each in (coarse, fine))
        for micros, nanos in zip(*times, strict=True):
            # Unchecked, so that it wraps round as the nanoseconds did.
            if not pc.multiply(micros, 1000).equals(nanos):
                raise BadRequest(
                    f"Column {column.path!r} has a time finer than a microsecond. Round it."
                )


def _open(file: BinaryIO, int96_unit: str, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        buffer_size=BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
        **options,
    )


def _times(source: pq.ParquetFile, path: str) -> Iterator[pa.Array]:
    for batch in source.iter_batches(columns=[path], use_threads=False):
        for column in batch.columns:
            yield from _leaves(column)


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _leaves(field)
    elif pa.types.is_nested(array.type):
        yield from _leaves(array.values)
    elif pa.types.is_timestamp(array.type):
        yield array.cast(pa.int64())
