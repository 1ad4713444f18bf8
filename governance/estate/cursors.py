"""A dataset's JSONB rows as of one moment, fetched as they are wanted."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID, uuid4

import psycopg
import pyarrow as pa
from django.db import connection

from governance.refusals import StoredMisfit
from storage.errors import BadValue
from storage.tables.arrays import BATCH_ROWS
from storage.tables.codec import BLOCK_BYTES, from_json_lines
from storage.tables.shape import Shape

LAST = 2**63 - 1
FIRST_FETCH = 64  # until the rows' size is known
# An open snapshot holds back vacuum, so a reader that stalls does not keep it for ever.
LONGEST_PAUSE = "10min"

ROWS = """
    SELECT position, convert_to(({data})::text, 'UTF8') FROM dataset_rows
    WHERE dataset_id = %(dataset)s AND position > %(after)s AND position <= %(until)s
    ORDER BY position
"""

# Rows, and beside them their positions.
Placed = Iterator[tuple[pa.RecordBatch, pa.Array]]


@contextmanager
def snapshot(
    dataset_id: UUID,
    whole: Shape,
    wanted: Shape,
    *,
    after: int = -LAST,
    until: int = LAST,
    enough: int = LAST,
) -> Iterator[Placed]:
    """The rows as they are on entry. Django's connection stays free for other queries.

    No fetch reads on past the first `enough` rows; a further one may follow.
    """
    unwanted = [name for name in whole.names if name not in wanted.names]
    query = ROWS.format(data="data - %(unwanted)s::text[]" if unwanted else "data")
    params = {"dataset": dataset_id, "after": after, "until": until, "unwanted": unwanted}
    with (
        connection.wrap_database_errors,
        _in_transaction() as driver,
        driver.cursor(f"rows_{uuid4().hex}", binary=True, scrollable=False) as cursor,
    ):
        cursor.execute(query, params)
        yield _fetched(cursor, wanted, enough)


def last_position(dataset_id: UUID) -> int:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT coalesce(max(position), 0) FROM dataset_rows WHERE dataset_id = %s",
            [dataset_id],
        )
        return int(cursor.fetchone()[0])


@contextmanager
def _in_transaction() -> Iterator[psycopg.Connection]:
    """The caller's, if there is one. A long read is otherwise kept out of the pool."""
    if connection.in_atomic_block:
        yield connection.connection
        return
    with psycopg.connect(**connection.get_connection_params()) as own:
        own.execute(f"SET idle_in_transaction_session_timeout = '{LONGEST_PAUSE}'")
        yield own


def _fetched(cursor: psycopg.ServerCursor[Any], shape: Shape, enough: int) -> Placed:
    size = min(FIRST_FETCH, enough)
    while True:
        with connection.wrap_database_errors:
            rows = cursor.fetchmany(size)
        if not rows:
            return
        positions = pa.array([row[0] for row in rows], pa.int64())
        block = b"\n".join([row[1] for row in rows])
        try:
            batches = list(from_json_lines([block], shape))
        except BadValue as error:
            raise _misfit(error, positions[(error.row or 1) - 1].as_py()) from None
        for batch in batches:
            yield batch, positions[: batch.num_rows]
            positions = positions[batch.num_rows :]
        if len(rows) < size:
            return
        enough = enough - size if enough > size else LAST
        size = max(1, min(BLOCK_BYTES * size // len(block), BATCH_ROWS, enough))


def _misfit(error: BadValue, position: int) -> StoredMisfit:
    at = f" in column {error.column!r}" if error.column else ""
    return StoredMisfit(
        f"The PostgreSQL row at position {position} does not fit the dataset{at}: "
        f"{error.problem}. Mend the row, or add or widen the column."
    )
