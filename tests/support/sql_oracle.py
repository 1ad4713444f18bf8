"""Holds the gateway's answers against those of a bare DuckDB that has the same tables."""

import math
import os
from dataclasses import dataclass, field
from decimal import Decimal

import duckdb

from governance.refusals import EngineUnable, QueryFailed
from governance.sql import gateway
from governance.sql.gateway import QueryRequest
from governance.sql.statements import quoted
from storage.rows.shape import Shape
from tests.governance.iceberg_rest.engine import Engine, ok
from tests.governance.iceberg_rest.views import version
from tests.support.sql_generator import CARBON_VIEW, COLUMNS, ENGINE_VIEW, TABLES, rows_of

# For a longer search than CI's.
SEED = int(os.environ.get("SQL_FUZZ_SEED", "1"))
TIMES = int(os.environ.get("SQL_FUZZ_TIMES", "1"))

DUCKDB_TYPES = {"long": "bigint", "string": "text"}


def create_engine_view(estate, name, sql, columns, dialect="spark", properties=None, **more):
    """`columns` gives each name its Iceberg type."""
    fields = Shape.parse([{"name": n, "type": kind} for n, kind in columns.items()]).iceberg_json()
    body = {"name": name, "schema": fields, "view-version": version(sql, dialect, **more)}
    body["properties"] = properties or {}
    ok(Engine(estate).send("POST", "namespaces/default/views", body))


@dataclass
class Oracle:
    """`substrates` says where Carbon keeps each table."""

    estate: object
    substrates: dict[str, str]
    answered: int = 0
    refused: list[str] = field(default_factory=list)

    def __post_init__(self):
        self.bare = duckdb.connect(config={"threads": 1})
        self.bare.execute("SET TimeZone = 'UTC'")
        kinds = {}
        for table, names in TABLES.items():
            kinds[table] = {"id": "long"} | {name: COLUMNS[name][0] for name in names}
            self._create(table, kinds[table], rows_of(table, SEED))
        sql, names = ENGINE_VIEW
        create_engine_view(
            self.estate, "v", sql, dict(zip(names, kinds["u"].values(), strict=True))
        )
        self.bare.execute(f"CREATE VIEW v({', '.join(names)}) AS {sql}")
        self.bare.execute(statement := f"CREATE VIEW pos AS {CARBON_VIEW}")
        self._run(statement, "duckdb")

    def _create(self, table, kinds, rows):
        shape = Shape.parse([{"name": name, "type": kind} for name, kind in kinds.items()])
        dataset = self.estate.create(table, shape=shape, storage_backend=self.substrates[table])
        # In several files, so that a filter has some to prune.
        for start in range(0, len(rows), 5):
            self.estate.append(dataset, rows[start : start + 5])
        columns = (f"{quoted(name)} {DUCKDB_TYPES.get(kind, kind)}" for name, kind in kinds.items())
        self.bare.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(kinds))})"
        self.bare.executemany(insert, [list(row.values()) for row in rows])

    def _run(self, sql, engine):
        ask = QueryRequest(workspace="east", sql=sql, engine=engine)
        return gateway.run(ask, actor=self.estate.app).result.rows

    def differences(self, queries, engine):
        return {sql: why for sql in queries if (why := self.difference(sql, engine))}

    def difference(self, sql, engine):
        try:
            expected = self.bare.sql(sql).to_arrow_table()
        except (duckdb.DataError, duckdb.InvalidInputException, duckdb.OutOfRangeException):
            return None  # Whether a bad value is ever met depends on the plan.
        except duckdb.BinderException:
            expected = None
        try:
            found = self._run(sql, engine)
        except (EngineUnable, QueryFailed) as error:
            if expected is None:
                return None
            self.refused.append(f"{sql}: {error}")
            return None if isinstance(error, EngineUnable) else f"It failed: {error}"
        if expected is None:
            return "DuckDB refuses it."
        self.answered += 1
        if found.column_names != expected.column_names:
            return f"The columns are {found.column_names}, not {expected.column_names}."
        ordered = "ORDER BY" in sql.rpartition(")")[2]
        ours, theirs = _rows(found, ordered), _rows(expected, ordered)
        if len(ours) != len(theirs):
            return f"There are {len(ours)} rows, not {len(theirs)}."
        pairs = zip(ours, theirs, strict=True)
        return next((f"{a} should be {b}" for a, b in pairs if not all(map(_same, a, b))), None)


def _rows(table, ordered):
    rows = list(
        zip(*([_plain(v) for v in each.to_pylist()] for each in table.columns), strict=True)
    )
    return rows if ordered else sorted(rows, key=lambda row: list(map(_sort_key, row)))


def _plain(value):
    """The gateway gives a sum of integers as an integer, and DuckDB's Arrow a UUID as text."""
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
        return int(value)
    return value if isinstance(value, int | float | None) else str(value)


def _sort_key(value):
    return f"{value + 0.0:.6g}" if isinstance(value, float) else repr(value)


def _same(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-12) or (
            math.isnan(ours) and math.isnan(theirs)
        )
    return type(ours) is type(theirs) and ours == theirs
