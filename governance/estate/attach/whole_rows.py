"""Reads and inserts rows of the application's `dataset_rows` with every column that they have.

A whole row maps each column's name to its value as PostgreSQL's text, which every type reads back
exactly. A JSON form would not: it confuses SQL's null with JSON's, and rewrites `json` columns.
"""

from collections.abc import Iterator
from itertools import count, islice

from django.db import Error, connection
from django.db.models import Exists, Max, OuterRef, QuerySet, TextField
from django.db.models.functions import Cast

from governance.estate.attach.expected import ROWS
from governance.estate.attach.introspection import describe
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.trial_writes import DISCARDED
from governance.estate.attach.write_triggers import search_path
from governance.estate.attachment import write_refusal
from governance.estate.raw_sql import execute, identifier, literal
from governance.models import DatasetRow, QuarantinedRow
from governance.refusals import EstateRefused

BATCH = 200

_WRITABLE = """
    SELECT attname FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
      AND pg_column_is_updatable(attrelid, attnum, true)
"""
_SET_PATH = "SELECT set_config('search_path', %s, true)"

WholeRow = dict[str, str | None]


class WholeRows:
    """The application's table, with the columns that it has now. Use it in a transaction."""

    def __init__(self) -> None:
        self.mapping = Mapping.attached()
        self.table = describe(connection.connection)[self.mapping.place(ROWS)]

    def query(self) -> str:
        """SQL for the `id` and `original` of each row of the dataset `%(dataset)s`."""
        execute("SET LOCAL extra_float_digits = 3")  # A server may be set to round floats as text.
        names = ", ".join(map(literal, self.table.columns))
        values = ", ".join(f"{identifier(name)}::text" for name in self.table.columns)
        rows = (
            f"SELECT {identifier(self._theirs('id'))}::uuid AS id,"
            f" jsonb_object(ARRAY[{names}], ARRAY[{values}]) AS original"
            f" FROM {self.table.sql} WHERE {identifier(self._theirs('dataset_id'))}::uuid"
        )
        return f"{rows.replace('%', '%%')} = %(dataset)s"

    def insert(self, rows: QuerySet[QuarantinedRow]) -> None:
        """Inserts the originals of one dataset's quarantined rows."""
        columns = [name for (name,) in execute(_WRITABLE, [self.table.sql])]
        returning = self._returning(rows)
        while batch := list(islice(returning, BATCH)):
            self._insert(columns, batch)
        if self._theirs("transaction_id") not in self.table.columns:  # Carbon keeps it.
            kept = rows.filter(id=OuterRef("id")).values("transaction_id")
            returned = DatasetRow.objects.filter(id__in=rows.values("id"))
            returned.update(transaction_id=kept)

    def _theirs(self, name: str) -> str:
        """The application's name for a column of Carbon's, or "" if the mapping says false."""
        return self.mapping.of(ROWS).columns.get(name, name) or ""

    def _returning(self, rows: QuerySet[QuarantinedRow]) -> Iterator[WholeRow]:
        """Yields the rows to insert. One whose position is taken goes after all the others."""
        position = self.table.columns.get(self._theirs("position"))
        present = DatasetRow.objects.filter(dataset__in=rows.values("dataset"))
        last = max(each.aggregate(n=Max("position", default=0))["n"] for each in (present, rows))
        following = count(last + 1)
        same = DatasetRow.objects.filter(dataset=OuterRef("dataset"), position=OuterRef("position"))
        found = rows.annotate(is_taken=Exists(same), text=Cast("data", TextField()))
        for row in found.defer("data").order_by("position").iterator(BATCH):
            whole = self._for_new_columns(row, row.text) | (row.original or {})
            if position and row.is_taken:
                if position.is_serial:
                    del whole[position.name]
                else:
                    whole[position.name] = str(next(following))
            yield whole

    def _for_new_columns(self, row: QuarantinedRow, data: str) -> WholeRow:
        """What Carbon would write, for a column that was added or renamed meanwhile."""
        known = {
            self._theirs("created_by"): self.mapping.created_by,
            **self.mapping.of(ROWS).fill,
            self._theirs("id"): row.id,
            self._theirs("dataset_id"): row.dataset_id,
            self._theirs("transaction_id"): row.transaction_id,
            self._theirs("position"): row.position,
            self._theirs("data"): data,
        }
        return {name: str(value) for name, value in known.items() if value is not None}

    def _insert(self, columns: list[str], rows: list[WholeRow]) -> None:
        values = (", ".join(_value(row, name) for name in columns) for row in rows)
        statement = (
            f"INSERT INTO {self.table.sql} ({', '.join(map(identifier, columns))})"
            f" OVERRIDING SYSTEM VALUE VALUES ({'), ('.join(values)})"
        )
        [(own_path,)] = execute("SHOW search_path")
        execute(_SET_PATH, [search_path(self.mapping, ROWS)])
        with connection.cursor() as cursor:
            try:
                cursor.execute(statement)
            except Error as error:
                raise write_refusal(error.__cause__) or error from None
            if cursor.rowcount != len(rows):
                raise EstateRefused(DISCARDED)
        execute(_SET_PATH, [own_path])


def _value(row: WholeRow, column: str) -> str:
    if column not in row:
        return "DEFAULT"
    return "NULL" if (text := row[column]) is None else literal(text)
