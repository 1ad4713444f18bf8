"""Reads and writes a dataset's JSONB rows in bulk, as Arrow, by COPY."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from uuid import UUID

import orjson
import pyarrow as pa
from django.db import connection
from django.db.models import Exists, OuterRef, QuerySet

from governance.estate.raw_sql import execute
from governance.models import Dataset, DatasetRow
from storage.messages import _
from storage.rows.batches import rebatch
from storage.rows.codec import to_json_lines
from storage.rows.shape import Shape
from storage.rows.stored_rows import read_stored

# JSON text holds no raw control character, so with these COPY has nothing to quote or escape.
RAW_LINES = r"(FORMAT csv, QUOTE e'\x01', DELIMITER e'\x02')"

_EXTRA_KEYS = """
    FROM dataset_rows, jsonb_each(
        CASE WHEN jsonb_typeof(data) = 'object' THEN data - %(columns)s::text[] END
    ) WHERE dataset_id = %(dataset)s AND value <> 'null'
"""


@contextmanager
def reading(
    dataset_id: UUID,
    shape: Shape,
    *,
    offset: int = 0,
    limit: int | None = None,
    written_by: list[UUID] | None = None,
) -> Iterator[pa.RecordBatchReader]:
    """Reads the rows in the order written. The connection is busy until that ends."""
    only, ids = ("", []) if written_by is None else ("AND transaction_id = ANY (%s)", [written_by])
    query = (
        f"SELECT data FROM dataset_rows WHERE dataset_id = %s {only}"
        " ORDER BY position OFFSET %s LIMIT %s"
    )
    with closing(_copy_out(query, [dataset_id, *ids, offset, limit])) as lines:
        yield read_stored(lines, shape)


def append(dataset_id: UUID, transaction_id: UUID, rows: pa.RecordBatchReader) -> int:
    target = "dataset_rows (dataset_id, transaction_id, data)"
    return copy_in(target, rows, dataset_id, transaction_id)


def copy_in(target: str, batches: Iterable[pa.RecordBatch], *ids: UUID) -> int:
    """Copies rows in as JSON, after the ids. One COPY a batch: they may come by this connection."""
    prefix, count = "".join(f"{each}\x02" for each in ids).encode(), 0
    for batch in rebatch(batches):
        lines = to_json_lines(batch).replace(b"\n", b"\n" + prefix, batch.num_rows - 1)
        with (
            connection.cursor() as cursor,
            connection.wrap_database_errors,
            cursor.copy(f"COPY {target} FROM STDIN {RAW_LINES}") as copy,
        ):
            copy.write(prefix)
            copy.write(memoryview(lines))
        count += batch.num_rows
    return count


def has_rows() -> Exists:
    """A condition on datasets: that one has any row in PostgreSQL."""
    return Exists(DatasetRow.objects.filter(dataset=OuterRef("pk")))


def count_up_to(limit: int, datasets: QuerySet[Dataset]) -> int:
    return DatasetRow.objects.filter(dataset__in=datasets.values("id"))[:limit].count()


def set_shape(dataset_id: UUID, shape: Shape) -> None:
    """Merges the columns into the dataset's JSON. Other keys, `array` and `object` stay."""
    stored = Dataset.objects.values_list("shape", flat=True).get(id=dataset_id)
    merge = "UPDATE datasets SET schema = coalesce(schema, '{}') || %s::jsonb WHERE id = %s"
    execute(merge, [orjson.dumps(shape.declared_like(stored).declaration()).decode(), dataset_id])


def extra_keys(dataset_id: UUID, columns: Iterable[str]) -> tuple[int, list[str]]:
    """Counts the rows with a value under a key that is no column, and lists those keys."""
    query = f"SELECT count(DISTINCT id), array_agg(DISTINCT key) {_EXTRA_KEYS}"
    [(count, keys)] = execute(query, {"dataset": dataset_id, "columns": list(columns)})
    return count, sorted(keys or ())


def with_extra_keys(dataset_id: UUID, columns: Iterable[str]) -> set[UUID]:
    """Returns the ids of the rows that `extra_keys` counts."""
    found = execute(f"SELECT id {_EXTRA_KEYS}", {"dataset": dataset_id, "columns": list(columns)})
    return {row_id for (row_id,) in found}


def hand_on_extra_keys(dataset_id: UUID, heirs: dict[UUID, UUID]) -> None:
    """Gives each row's keys to another row, by id, wherever that one lacks them."""
    execute(
        "UPDATE dataset_rows heir SET data = earlier.data || heir.data"
        " FROM unnest(%s::uuid[], %s::uuid[]) AS pairs (earlier_id, heir_id)"
        " JOIN dataset_rows earlier ON earlier.id = earlier_id"
        " WHERE heir.id = heir_id AND heir.dataset_id = %s",
        [list(heirs), list(heirs.values()), dataset_id],
    )


def lock(dataset_id: UUID) -> None:
    """Locks the rows until the transaction ends, against writers other than Carbon too."""
    rows = "SELECT FROM dataset_rows WHERE dataset_id = %s FOR UPDATE"
    execute(f"SELECT count(*) FROM ({rows}) rows", [dataset_id])


def fingerprint(dataset_id: UUID) -> str:
    """Returns text that changes when any row does, and tells nothing of their content."""
    [(count, checksum)] = execute(
        "SELECT count(*), md5(coalesce(sum(hashtextextended(id || data::text, 0)), 0)::text)"
        " FROM dataset_rows WHERE dataset_id = %s",
        [dataset_id],
    )
    return _("{count} rows, checksum {checksum}").format(count=count, checksum=checksum[:12])


def _copy_out(query: str, params: list[object]) -> Generator[bytes]:
    connection.ensure_connection()
    # Taken now: an engine may pull the lines from a thread whose `connection` is another.
    driver, django_errors = connection.connection, connection.wrap_database_errors

    def lines() -> Generator[bytes]:
        statement = f"COPY ({query}) TO STDOUT {RAW_LINES}"
        with django_errors, driver.cursor() as cursor, cursor.copy(statement, params) as copy:
            yield from map(bytes, copy)

    return lines()
