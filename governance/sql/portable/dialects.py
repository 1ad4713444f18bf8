"""What PostgreSQL and Spark each spell differently."""

from abc import ABC, abstractmethod
from typing import ClassVar

from sqlglot import exp

from governance.sql.portable.types import TEXT, Type, Untranslatable, Value

# Starts the message of an error that a translated query raises on purpose.
GAVE_UP = "Carbon cannot be sure of "


class Dialect(ABC):
    name: ClassVar[str]
    types: ClassVar[dict[str, str]]
    # Templates that take one operand.
    round_half_even: ClassVar[str]
    date_parts: ClassVar[dict[str, str]]
    # Templates that take two.
    like: ClassVar[str]
    matches: ClassVar[str]
    days_between: ClassVar[str]
    # Whether ROLLUP and its like give their total row when there are no rows.
    totals_nothing: ClassVar[bool]

    def type(self, kind: Type) -> str:
        if kind.kind in ("decimal", "hugeint"):
            return f"DECIMAL({kind.precision}, {kind.scale})"
        if kind.kind not in self.types:
            raise Untranslatable
        return self.types[kind.kind]

    def cast(self, sql: object, kind: Type) -> Value:
        """The engine's own cast, which may not be DuckDB's."""
        return Value(f"CAST({sql} AS {self.type(kind)})", kind)

    def string(self, text: str) -> str:
        return exp.Literal.string(text).sql(self.name)

    def unless(self, condition: str, what: str, operand: Value, result: Value) -> Value:
        """The result, or an error on a row where it might not be DuckDB's."""
        failure = self.cast(self.error(GAVE_UP + what, operand), result.type)
        return Value(f"(CASE WHEN {condition} THEN {failure} ELSE {result} END)", result.type)

    @abstractmethod
    def error(self, message: str, operand: Value) -> str:
        """An expression that fails when it is evaluated."""


_SHARED_TYPES = {"boolean": "BOOLEAN", "int": "INT", "long": "BIGINT", "date": "DATE"}
_SHARED_PARTS = {
    part: f"EXTRACT({part} FROM {{0}})"
    for part in ("year", "quarter", "month", "week", "day", "doy", "hour", "minute")
} | {"second": "FLOOR(EXTRACT(second FROM {0}))"}


class PostgresDialect(Dialect):
    name = "postgres"
    types = _SHARED_TYPES | {
        "float": "REAL",
        "double": "DOUBLE PRECISION",
        "text": "TEXT",
        "binary": "BYTEA",
        "time": "TIME",
        "timestamp": "TIMESTAMP",
        "timestamptz": "TIMESTAMPTZ",
        "uuid": "UUID",
    }
    round_half_even = "ROUND({0})"
    date_parts = _SHARED_PARTS | {
        "dow": "EXTRACT(dow FROM {0})",
        # It has no year 0.
        "year": "(EXTRACT(year FROM {0}) + CAST(EXTRACT(year FROM {0}) < 0 AS INT))",
    }
    like = "({0} LIKE {1} ESCAPE '')"
    matches = "({0} ~ {1})"
    days_between = "({0} - {1})"
    totals_nothing = True

    def cast(self, sql: object, kind: Type) -> Value:
        value = super().cast(sql, kind)
        # DuckDB orders text by code point.
        return Value(f'({value} COLLATE "C")', kind) if kind == TEXT else value

    def error(self, message: str, operand: Value) -> str:
        # It depends on the operand, or the planner would evaluate it.
        return f"CAST({self.string(message)} || LEFT(CAST({operand} AS TEXT), 0) AS INT)"


class SparkDialect(Dialect):
    name = "spark"
    types = _SHARED_TYPES | {
        "float": "FLOAT",
        "double": "DOUBLE",
        "text": "STRING",
        "binary": "BINARY",
        "timestamp": "TIMESTAMP_NTZ",
        "timestamptz": "TIMESTAMP_LTZ",
        "uuid": "STRING",
    }
    round_half_even = "RINT({0})"
    date_parts = _SHARED_PARTS | {"dow": "(DAYOFWEEK({0}) - 1)"}
    like = r"({0} LIKE REPLACE({1}, '\\', '\\\\'))"
    matches = "({0} RLIKE {1})"
    days_between = "DATEDIFF({0}, {1})"
    totals_nothing = False

    def error(self, message: str, operand: Value) -> str:
        return f"RAISE_ERROR({self.string(message)})"
