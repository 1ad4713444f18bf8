"""Finds the PostgreSQL rows that may have some keys, by an index where the dataset has one.

The index is on a hash of the key, and PostgreSQL keeps it right whoever writes the rows. A key
that is not spelled in a usual way hashes to 0, and such rows are always among those found. Their
caller reads each, so only `stored_rows` decides what a stored key means.
"""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import UUID

from django.db import OperationalError

from governance import jobs, locks
from governance.estate.attachment import current_mode
from governance.estate.raw_sql import execute, identifier, literal
from governance.models import Dataset, DatasetRow
from storage.rows.shape import Column, Shape
from storage.rows.values import DATE

logger = logging.getLogger(__name__)

# A smaller dataset is read as quickly without one.
INDEXED_FROM_ROWS = 10_000
# Each index slows the planning of every query on the rows.
MAX_INDEXES = 200
PREFIX = "carbon_keys_"

_CLOCK = "[0-9]{2}:[0-9]{2}:[0-9]{2}"
_NUMBER = ("^-?[0-9]{1,40}([.][0-9]{1,40})?$", "trim_scale({0}::numeric)::text")
_MOMENT = (f"^{DATE}[T ]{_CLOCK}([.][0-9]+)?(Z|[+]00:00)?$", "translate(left({0}, 19), ' ', 'T')")
_BYTES = ("^([A-Za-z0-9+/]{4})*[A-Za-z0-9+/=]{4}$", "left({0}, -4)")
# By type: its usual spellings, and SQL that is equal for any two of them that mean the same.
_SPELLINGS = {
    **dict.fromkeys(("int", "long", "decimal"), _NUMBER),
    **dict.fromkeys(("timestamp", "timestamptz"), _MOMENT),
    **dict.fromkeys(("binary", "fixed"), _BYTES),
    "boolean": ("^(true|false)$", "{0}"),
    "uuid": ("^[0-9a-fA-F-]+$", "translate({0}, 'ABCDEF-', 'abcdef')"),
    "date": (f"^{DATE}", "left({0}, 10)"),
    "time": (f"^{_CLOCK}", "left({0}, 8)"),
}
INDEXES = """
    SELECT relname, indisvalid FROM pg_class JOIN pg_index ON indexrelid = pg_class.oid
    WHERE relname >= %(prefix)s AND relname < (%(prefix)s || 'z')::name
"""


@dataclass(frozen=True)
class KeyIndex:
    """A dataset's index, whether or not it has been made."""

    dataset_id: UUID
    shape: Shape

    @property
    def name(self) -> str:
        digest = hashlib.sha256(self._hash("data").encode()).hexdigest()
        return f"{PREFIX}{self.dataset_id.hex}_{digest[:8]}"

    def definition(self, table: str, data: str = "data", dataset: str = "dataset_id") -> str:
        """The statement that makes it, given SQL for the table and two of its columns."""
        return (
            f"CREATE INDEX CONCURRENTLY {self.name} ON {table} (({self._hash(data)}))"
            f" WHERE {dataset} = '{self.dataset_id}';"
        )

    def exists(self) -> bool:
        return _indexes(self.name).get(self.name, False)

    def candidates(self, wanted: str) -> str:
        """SQL for the rows that may have a key of the table `wanted`, which has a column `data`."""
        hashed = self._hash("data")
        hashes = f"SELECT {hashed} AS wanted_hash FROM {wanted} UNION SELECT 0"
        rows = f"SELECT * FROM dataset_rows WHERE dataset_id = '{self.dataset_id}'"
        if not self.exists():
            if current_mode() is None and _is_large(self.dataset_id):
                jobs.enqueue("index_keys", self.dataset_id)
            # All of them: after a load, the planner would hash each row once for every key.
            return rows
        # The planner has no statistics for a partial index, so it is left no other choice.
        found = f"{rows} AND {hashed} = wanted_hash OFFSET 0"
        return f"SELECT found.* FROM ({hashes}) h, LATERAL ({found}) found"

    def _hash(self, data: str) -> str:
        parts = (_plain(column, data) for column in self.shape.select(self.shape.identity).columns)
        joined = " || '/' || ".join(parts)
        return f"coalesce(hashtextextended({joined}, 0), 0)"


def _is_large(dataset_id: UUID) -> bool:
    rows = DatasetRow.objects.filter(dataset=dataset_id)
    return rows[:INDEXED_FROM_ROWS].count() == INDEXED_FROM_ROWS


def index_keys(dataset_id: UUID) -> None:
    """Makes the index in Carbon's own table. If it does not, the next keyed write asks again."""
    with locks.session_lock(locks.Lock.KEY_INDEXES) as ours:
        if not ours or not (index := _needed(dataset_id)) or index.exists():
            return
        try:
            with _settings(lock_timeout="30s", statement_timeout="0"):
                if _drop_unused() < MAX_INDEXES:
                    execute(index.definition("public.dataset_rows"))
                    execute("ANALYZE public.dataset_rows (dataset_id)")
        except OperationalError as error:
            logger.warning("The keys of %s are not indexed yet: %s", dataset_id, error)


def _needed(dataset_id: UUID) -> KeyIndex | None:
    dataset = Dataset.objects.tables().with_seal().filter(id=dataset_id).first()
    if dataset is None or dataset.native or not dataset.shape:
        return None
    shape = Shape.from_json(dataset.shape)
    return KeyIndex(dataset_id, shape) if shape.identity else None


def _drop_unused() -> int:
    """Drops those that were left half made or no longer serve, and counts the others."""
    kept = 0
    for name, is_valid in _indexes(PREFIX).items():
        needed = _needed(UUID(name.removeprefix(PREFIX)[:32]))
        if is_valid and needed and needed.name == name:
            kept += 1
        else:
            execute(f"DROP INDEX CONCURRENTLY {identifier('public', name)}")
    return kept


def _indexes(prefix: str) -> dict[str, bool]:
    return dict(execute(INDEXES, {"prefix": prefix}))


def _plain(column: Column, data: str) -> str:
    """SQL for one column of a key, which is null unless its spelling is a usual one."""
    if column.json_type:
        return "''"
    text = f"({data} ->> {literal(column.name)})"
    if column.type == "string":  # A stored array or object is read as its JSON, respelled.
        kind = f"jsonb_typeof({data} -> {literal(column.name)})"
        return f"CASE WHEN {kind} IN ('string', 'number', 'boolean') THEN {text} END"
    pattern, plain = _SPELLINGS[str(column.type).partition("(")[0].partition("[")[0]]
    return f"CASE WHEN {text} ~ {literal(pattern)} THEN {plain.format(text)} END"


@contextmanager
def _settings(**values: str) -> Iterator[None]:
    """Sets them for the session: an index is built outside any transaction."""
    before = {name: execute("SELECT current_setting(%s)", [name])[0][0] for name in values}
    try:
        for each in values.items():
            execute("SELECT set_config(%s, %s, false)", each)
        yield
    finally:
        for each in before.items():
            execute("SELECT set_config(%s, %s, false)", each)
