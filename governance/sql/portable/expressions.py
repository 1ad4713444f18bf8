"""Translates one expression. Whatever has no case here is refused."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlglot import exp

from governance.datasets.view_sql import DUCKDB, fold
from governance.sql.portable import casts, functions
from governance.sql.portable import types as t
from governance.sql.portable.dialects import Dialect
from governance.sql.portable.types import Untranslatable, Value, require


@dataclass(frozen=True)
class ScopedColumn:
    """A column that a name can resolve to. Its names are folded."""

    table: str
    name: str
    value: Value
    # USING has merged it with another, so only `table.name` still means it.
    merged: bool = False
    # The table's other name, with its schema.
    source: str | None = None


@dataclass(frozen=True)
class NameScope:
    """Resolves a column's name as DuckDB does, and refuses where another engine might not."""

    columns: Sequence[ScopedColumn] = ()
    outer: "NameScope | None" = None
    # Of the select list. None for one that is not defined yet, or is defined twice.
    aliases: Mapping[str, Value | None] = field(default_factory=dict)
    # DuckDB would see these columns, as if under LATERAL, and other engines would not.
    lateral: bool = False

    def resolve(self, table: str, name: str, *, correlated: bool = False) -> Value:
        tables = {column.table for column in self.columns}
        if found := [c for c in self.star(table) if c.name == name]:
            require(len(found) == 1 and not self.lateral)
            return found[0].value
        if not table and name in self.aliases:
            if correlated or (value := self.aliases[name]) is None:
                raise Untranslatable
            return value
        # It could be a whole row, or a field of a struct.
        shadowed = (table or name) in tables or any(c.name == table for c in self.columns)
        if shadowed or self.outer is None:
            raise Untranslatable
        return self.outer.resolve(table, name, correlated=True)

    def star(self, table: str = "") -> list[ScopedColumn]:
        return [
            c for c in self.columns if (table in (c.table, c.source) if table else not c.merged)
        ]


ARITHMETIC: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
COMPARISONS: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
}
TESTS = (*COMPARISONS, exp.Is, exp.In, exp.Between, exp.Like, exp.ILike, exp.Not)


@dataclass(frozen=True)
class Relation:
    """A translated query."""

    sql: str
    # For each column: what the user may call it, and its made-up name with its type.
    names: Sequence[str]
    columns: Sequence[Value]


def only(node: exp.Expr, *clauses: str) -> None:
    """Refuses a node that has any other clause or option."""
    if any(value for key, value in node.args.items() if key not in clauses):
        raise Untranslatable(node.sql(DUCKDB, comments=False))


def count_of(node: exp.Expr) -> int:
    require(isinstance(node, exp.Literal) and node.is_number)
    require(re.fullmatch("[0-9]{1,9}", node.name))
    return int(node.name)


@contextmanager
def blaming(node: exp.Expr) -> Iterator[None]:
    """Names the innermost construct that was refused."""
    try:
        yield
    except Untranslatable as error:
        raise Untranslatable(str(error) or node.sql(DUCKDB, comments=False)) from None


def direction(key: exp.Expr) -> str:
    only(key, "this", "desc", "nulls_first")
    nulls = "FIRST" if key.args.get("nulls_first") else "LAST"
    return f"{'DESC' if key.args.get('desc') else 'ASC'} NULLS {nulls}"


@dataclass(frozen=True)
class Expressions:
    dialect: Dialect
    scope: NameScope
    subquery: Callable[[exp.Expr, NameScope], Relation]

    def value(self, node: exp.Expr) -> Value:
        with blaming(node):
            return self._test(node) if isinstance(node, TESTS) else self._value(node)

    def condition(self, node: exp.Expr) -> Value:
        with blaming(node):
            require((value := self.value(node)).type in (t.BOOLEAN, t.NULL))
            return casts.cast(self.dialect, value, t.BOOLEAN)

    def key(self, node: exp.Expr) -> Value:
        """Translates something to group or order by."""
        with blaming(node):
            require((value := self.value(node)).type not in (t.NESTED, t.NULL))
            return value

    def _value(self, node: exp.Expr) -> Value:
        dialect = self.dialect
        match node:
            case exp.Paren():
                return self.value(node.this)
            case exp.Column(this=exp.Identifier()):
                only(node, "this", "table", "db")
                return self.scope.resolve(qualifier(node), fold(node.name))
            case exp.Literal():
                return casts.literal(dialect, node)
            case exp.Null():
                return Value("NULL", t.NULL)
            case exp.Boolean():
                return Value("TRUE" if node.this else "FALSE", t.BOOLEAN)
            case exp.Cast() if type(node) is exp.Cast:
                only(node, "this", "to")
                return casts.cast(dialect, self.value(node.this), casts.named_type(node.to))
            case exp.And() | exp.Or():
                terms = (str(self.condition(term)) for term in node.flatten(unnest=False))
                return Value(f"({f' {node.key.upper()} '.join(terms)})", t.BOOLEAN)
            case exp.Neg():
                require((number := self.value(node.this)).type.is_number)
                return Value(f"(- {number})", number.type)
            case exp.Add() | exp.Sub() if isinstance(node.expression, exp.Interval):
                return self._shifted(node.this, node.expression, -1 if node.key == "sub" else 1)
            case exp.Binary() if type(node) in ARITHMETIC:
                left, right = self.value(node.left), self.value(node.right)
                return functions.arithmetic(dialect, ARITHMETIC[type(node)], left, right)
            case exp.Case():
                return self._case(node.this, node.args["ifs"], node.args.get("default"))
            case exp.If():
                return self._case(None, [node], node.args.get("false"))
            case exp.Exists():
                only(node, "this")
                return Value(f"(EXISTS ({self.subquery(node.this, self.scope).sql}))", t.BOOLEAN)
            case exp.Subquery():
                sql, column = self._one_column(node)
                return Value(f"({sql})", column.type)
        return self._call(node)

    def _test(self, node: exp.Expr) -> Value:
        if isinstance(node, exp.Not):
            return Value(f"(NOT {self.condition(node.this)})", t.BOOLEAN)
        # The parser groups `a = b IS NULL` and its like otherwise than DuckDB does.
        require(not any(isinstance(operand, TESTS) for operand in node.iter_expressions()))
        sql = self._comparison(node)
        return Value(f"(NOT ({sql}))" if node.args.get("negate") else f"({sql})", t.BOOLEAN)

    def _comparison(self, node: exp.Expr) -> str:
        match node:
            case exp.Is(expression=exp.Null()):
                return f"{self.value(node.this)} IS NULL"
            case exp.Is(expression=exp.Boolean()):
                return f"{self.condition(node.this)} IS {self.value(node.expression)}"
            case exp.Like() | exp.ILike():
                both = [self.value(node.this), self.value(node.expression)]
                if isinstance(node, exp.ILike):
                    both = [functions.lower(self.dialect, each) for each in both]
                return functions.like(self.dialect, *both).sql
            case exp.Between():
                only(node, "this", "low", "high", "negate")
                value, low, high = self._compared(node.this, node.args["low"], node.args["high"])
                return f"{value} BETWEEN {low} AND {high}"
            case exp.In() if query := node.args.get("query"):
                return self._against(node.this, "IN", query)
            case exp.In() if node.expressions:
                value, *others = self._compared(node.this, *node.expressions)
                return f"{value} IN ({', '.join(map(str, others))})"
        require(type(node) in COMPARISONS)
        operator, other = COMPARISONS[type(node)], node.expression
        if isinstance(other, exp.Any | exp.All):
            quantified = f"{operator} {other.key.upper()}"
            quantified = {"= ANY": "IN", "<> ALL": "NOT IN"}.get(quantified, quantified)
            return self._against(node.this, quantified, other.this)
        left, right = self._compared(node.this, other)
        return f"{left} {operator} {right}"

    def _compared(self, *nodes: exp.Expr) -> list[Value]:
        return casts.unified(self.dialect, [self.value(node) for node in nodes], comparing=True)

    def _against(self, node: exp.Expr, operator: str, query: exp.Expr) -> str:
        sql, column = self._one_column(query)
        value, each = casts.unified(self.dialect, [self.value(node), column], comparing=True)
        return f"{value} {operator} (SELECT {each} FROM ({sql}) AS listed)"

    def _one_column(self, query: exp.Expr) -> tuple[str, Value]:
        relation = self.subquery(query, self.scope)
        require(len(relation.columns) == 1)
        return relation.sql, relation.columns[0]

    def _case(
        self, subject: exp.Expr | None, arms: list[exp.If], default: exp.Expr | None
    ) -> Value:
        tests = [
            " = ".join(map(str, self._compared(subject, arm.this)))
            if subject
            else self.condition(arm.this)
            for arm in arms
        ]
        results = [self.value(arm.args["true"]) for arm in arms]
        results.append(self.value(default or exp.Null()))
        *results, otherwise = casts.unified(self.dialect, results)
        whens = " ".join(f"WHEN {a} THEN {b}" for a, b in zip(tests, results, strict=True))
        return Value(f"(CASE {whens} ELSE {otherwise} END)", otherwise.type)

    def _shifted(self, moment: exp.Expr, interval: exp.Interval, sign: int) -> Value:
        count, unit = interval.this, interval.unit
        require(isinstance(count, exp.Literal) and re.fullmatch("-?[0-9]{1,9}", count.name))
        name = fold(unit.name).removesuffix("s") if isinstance(unit, exp.Var) else ""
        return functions.shifted(self.dialect, self.value(moment), sign * int(count.name), name)

    def _call(self, node: exp.Expr) -> Value:
        """Translates a call. DuckDB has already checked how many arguments each function has."""
        dialect = self.dialect
        match node:
            case exp.Extract(this=exp.Var() | exp.Literal()):
                return functions.date_part(fold(node.name), dialect, self.value(node.expression))
            case exp.Trim():
                only(node, "this", "expression", "position")
                side = node.args.get("position") or "BOTH"
                require(side in ("BOTH", "LEADING", "TRAILING"))
                operands = [self.value(each) for each in (node.this, node.expression) if each]
                return functions.trimmed(side, dialect, *operands)
            case exp.Substring():
                only(node, "this", "start", "length")
                counts = map(count_of, filter(None, map(node.args.get, ("start", "length"))))
                return functions.WITH_COUNTS["substring"](dialect, self.value(node.this), *counts)
            case exp.Anonymous() if scalar := functions.SCALARS.get(fold(node.name)):
                return scalar(dialect, *map(self.value, node.expressions))
            case exp.Anonymous() if counting := functions.WITH_COUNTS.get(fold(node.name)):
                first, *rest = node.expressions
                return counting(dialect, self.value(first), *map(count_of, rest))
            case exp.Window():
                return self._aggregate(node.this, self._over(node))
        return self._aggregate(node, "")

    def _aggregate(self, node: exp.Expr, over: str) -> Value:
        call = node.this if isinstance(node, exp.Filter) else node
        where = node.expression.this if isinstance(node, exp.Filter) else None
        require(isinstance(call, exp.Anonymous))
        name, arguments = fold(call.name), call.expressions
        if name in functions.RANKS and not (where or arguments):
            return functions.rank(self.dialect, name, over)
        if name in functions.NEIGHBOURS and not where:
            offsets = [count_of(each) for each in arguments[1:]]
            return functions.neighbour(name, self.value(arguments[0]), offsets, over)
        require(name in functions.AGGREGATES and len(arguments) == 1)
        if distinct := isinstance(argument := arguments[0], exp.Distinct):
            require(len(argument.expressions) == 1)
            [argument] = argument.expressions
        every_row = name == "count" and isinstance(argument, exp.Star)
        value = Value("1", t.INT) if every_row else self.value(argument)
        if where:
            value = Value(f"(CASE WHEN {self.condition(where)} THEN {value} END)", value.type)
        return functions.aggregate(self.dialect, name, value, distinct=distinct, over=over)

    def _over(self, window: exp.Window) -> str:
        only(window, "this", "partition_by", "order", "spec", "over")
        clauses = []
        if keys := window.args.get("partition_by"):
            clauses.append(f"PARTITION BY {', '.join(str(self.key(key)) for key in keys)}")
        if order := window.args.get("order"):
            ordered = (f"{self.key(key.this)} {direction(key)}" for key in order.expressions)
            clauses.append(f"ORDER BY {', '.join(ordered)}")
        if frame := window.args.get("spec"):
            only(frame, "kind", "start", "start_side", "end", "end_side")
            require((kind := frame.text("kind").upper()) in ("ROWS", "RANGE"))
            clauses.append(f"{kind} BETWEEN {_edge(frame, 'start')} AND {_edge(frame, 'end')}")
        return f" OVER ({' '.join(clauses)})"


def qualifier(column: exp.Column) -> str:
    """Returns a column's table, with its source if given, since two sources may share a name."""
    return f"{column.db}.{fold(column.table)}" if column.db else fold(column.table)


def _edge(frame: exp.Expr, which: str) -> str:
    edge, side = frame.args.get(which) or "CURRENT ROW", frame.text(f"{which}_side").upper()
    if edge == "CURRENT ROW":
        return "CURRENT ROW"
    require(side in ("PRECEDING", "FOLLOWING"))
    if edge == "UNBOUNDED":
        return f"UNBOUNDED {side}"
    if isinstance(edge, str) or frame.text("kind").upper() != "ROWS":
        raise Untranslatable
    return f"{count_of(edge)} {side}"
