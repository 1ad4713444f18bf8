"""Writes rows as CSV, JSON Lines, Parquet or Arrow, a piece at a time."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from storage.errors import BadRequest
from storage.messages import _
from storage.rows.batches import MIB, rebatch
from storage.rows.codec import to_json_lines
from storage.rows.json_values import json_values

# Rows take many times their size on the way to text.
TEXT_ROWS, TEXT_BYTES = 8192, MIB
# The web server queues several chunks for a reader that has paused.
CHUNK_BYTES = MIB

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"

Batches = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class Format:
    media_type: str
    extension: str
    write: Callable[[pa.Schema, Batches], Iterator[bytes]]
    # Ends a file that failed midway, so that a reader of the format does not take it for whole.
    broken_end: bytes


def export(schema: pa.Schema, batches: Batches, name: str) -> Iterator[bytes]:
    if name not in FORMATS:
        why = _("There is no format {name!r}. Use one of: {formats}.")
        raise BadRequest(why.format(name=name[:40], formats=", ".join(FORMATS)))
    return _whole_or_broken(FORMATS[name], schema, batches)


def _whole_or_broken(kind: Format, schema: pa.Schema, batches: Batches) -> Iterator[bytes]:
    try:
        for data in kind.write(schema, batches):
            yield from (data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES))
    except Exception:
        yield kind.broken_end
        raise


def _binary(open_writer: Callable[..., Any], schema: pa.Schema, rows: Batches) -> Iterator[bytes]:
    with open_writer(buffer := io.BytesIO(), schema) as writer:
        for batch in rebatch(rows):
            writer.write_batch(batch)
            data = buffer.getvalue()
            buffer.truncate(buffer.seek(0))  # Arrow counts its own position in the file.
            yield data
    yield buffer.getvalue()


def _json_lines(schema: pa.Schema, batches: Batches) -> Iterator[bytes]:
    return map(to_json_lines, rebatch(batches, TEXT_ROWS, TEXT_BYTES))


def _csv(schema: pa.Schema, batches: Batches, *, raw: bool) -> Iterator[bytes]:
    yield (",".join(_quoted(pa.array(schema.names), raw).to_pylist()) + "\r\n").encode()
    # A blank line would be no row at all.
    null = '""' if len(schema) == 1 else ""
    for batch in rebatch(batches, TEXT_ROWS, TEXT_BYTES):
        cells = [_cells(column, raw).fill_null(null) for column in batch.columns]
        yield "\r\n".join([*pc.binary_join_element_wise(*cells, ",").to_pylist(), ""]).encode()


def _cells(values: pa.Array, raw: bool) -> pa.Array:
    kind = values.type
    if pa.types.is_string(kind):
        return _quoted(values, raw)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values.cast(pa.string())
    spell = _json if pa.types.is_nested(kind) else str
    texts = pa.array([v if v is None else spell(v) for v in json_values(values)], pa.string())
    is_bare = pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_temporal(kind)
    return texts if is_bare else _quoted(texts, raw)


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _quoted(texts: pa.Array, raw: bool) -> pa.Array:
    if not raw:
        texts = pc.replace_substring_regex(texts, _FORMULA, r"'\1", max_replacements=1)
    return pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")


_CSV, _CSV_END = "text/csv; charset=utf-8", b'"INCOMPLETE: the read failed here'
FORMATS = {
    "arrow": Format(
        "application/vnd.apache.arrow.stream",
        "arrows",
        partial(_binary, pa.ipc.new_stream),
        b"\xff\xff\xff\xff\x40\0\0\0INCOMPLETE",  # a message shorter than it claims to be
    ),
    "csv": Format(_CSV, "csv", partial(_csv, raw=False), _CSV_END),
    "raw-csv": Format(_CSV, "csv", partial(_csv, raw=True), _CSV_END),
    "jsonl": Format("application/x-ndjson", "jsonl", _json_lines, b"INCOMPLETE: the read failed"),
    "parquet": Format(
        "application/vnd.apache.parquet",
        "parquet",
        partial(_binary, partial(pq.ParquetWriter, compression="zstd")),
        b"INCOMPLETE",
    ),
}
