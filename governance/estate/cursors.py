"""Fetches a dataset's JSONB rows in batches, all as of one moment."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID, uuid4

import psycopg
import pyarrow as pa
from django.db import connection

from governance.estate.raw_sql import execute
from governance.refusals import StoredMisfit
from storage.errors import BadValue
from storage.messages import _
from storage.rows.arrays import BATCH_ROWS
from storage.rows.codec import BLOCK_BYTES
from storage.rows.shape import Shape
from storage.rows.stored_rows import read_block

LAST = 2**63 - 1
FIRST_FETCH = 64  # until the rows' size is known
# An open snapshot holds back vacuum, so a reader that stalls does not keep it for ever.
MAX_PAUSE = "10min"

ROWS = """
    SELECT {mark}, convert_to(({data})::text, 'UTF8') FROM dataset_rows
    WHERE dataset_id = %(dataset)s AND position > %(after)s AND position <= %(until)s
    ORDER BY position
"""
NARROWED = "CASE WHEN jsonb_typeof(data) = 'object' THEN data - %(unwanted)s::text[] ELSE data END"

# Rows, and beside them their positions.
Placed = Iterator[tuple[pa.RecordBatch, pa.Array]]


@dataclass(frozen=True)
class Fetch:
    """The readable rows of one fetch, and its misfits. A mark is a row's position or id."""

    rows: pa.RecordBatch
    marks: pa.Array
    misfits: list[tuple[Any, BadValue]]


@contextmanager
def snapshot(dataset_id: UUID, whole: Shape, wanted: Shape, **bounds: Any) -> Iterator[Placed]:
    """Like `fetches`, but it yields rows with their positions, and refuses at the first misfit."""

    def placed(found: Iterator[Fetch]) -> Placed:
        for fetch in found:
            if fetch.misfits:
                raise refusal(*fetch.misfits[0])
            yield fetch.rows, fetch.marks

    with fetches(dataset_id, whole, wanted, **bounds) as found:
        yield placed(found)


@contextmanager
def fetches(
    dataset_id: UUID,
    whole: Shape,
    wanted: Shape,
    *,
    mark: Literal["position", "id::text"] = "position",
    after: int = -LAST,
    until: int = LAST,
    enough: int = LAST,
) -> Iterator[Iterator[Fetch]]:
    """Fetches the rows as they are on entry. Django's connection stays free for other queries.

    No fetch reads on past the first `enough` rows; a further one may follow.
    """
    unwanted = [name for name in whole.names if name not in wanted.names]
    query = ROWS.format(mark=mark, data=NARROWED if unwanted else "data")
    params = {"dataset": dataset_id, "after": after, "until": until, "unwanted": unwanted}
    with (
        connection.wrap_database_errors,
        _in_transaction() as driver,
        driver.cursor(f"rows_{uuid4().hex}", binary=True, scrollable=False) as cursor,
    ):
        cursor.execute(query, params)
        yield _fetched(cursor, wanted, enough)


def last_position(dataset_id: UUID) -> int:
    query = "SELECT coalesce(max(position), 0) FROM dataset_rows WHERE dataset_id = %s"
    return int(execute(query, [dataset_id])[0][0])


@contextmanager
def _in_transaction() -> Iterator[psycopg.Connection]:
    """Yields the caller's transaction, or else one on a second connection."""
    if connection.in_atomic_block:
        yield connection.connection
        return
    with connection.second_connection() as own:  # type: ignore[attr-defined]
        own.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{MAX_PAUSE}'")
        yield own


def _fetched(cursor: psycopg.ServerCursor[Any], shape: Shape, enough: int) -> Iterator[Fetch]:
    size = min(FIRST_FETCH, enough)
    while True:
        with connection.wrap_database_errors:
            rows = cursor.fetchmany(size)
        if not rows:
            return
        marks = pa.array([row[0] for row in rows])
        block = b"\n".join([row[1] for row in rows])
        batch, misfits = read_block(block, shape)
        if misfits:
            marks = marks.filter([index not in misfits for index in range(len(rows))])
        yield Fetch(batch, marks, [(rows[index][0], misfits[index]) for index in sorted(misfits)])
        if len(rows) < size:
            return
        enough = enough - size if enough > size else LAST
        size = max(1, min(BLOCK_BYTES * size // len(block), BATCH_ROWS, enough))


def refusal(position: int, error: BadValue) -> StoredMisfit:
    in_column = _(" in column {column!r}").format(column=error.column) if error.column else ""
    why = _(
        "The PostgreSQL row at position {position} does not fit the dataset{in_column}: {problem}. "
        "Correct it in PostgreSQL, or by an upsert if rows have keys; or delete it by its position."
    )
    return StoredMisfit(why.format(position=position, in_column=in_column, problem=error.problem))
