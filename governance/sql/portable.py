"""A query for an engine that cannot be locked down: only listed syntax, and only its own tables.

Such an engine never gets the user's text. It gets text printed from a tree in which every node was
on the list, and every table has a name that Carbon made up.
"""

import re

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.optimizer.qualify import qualify

from governance.gate.view_sql import names_a_cte
from governance.refusals import EngineUnable
from governance.sql.engines import Task
from governance.sql.statements import DIALECT, parse_query

# None has a side effect, looks anything up by name, or can make a value much larger.
ALLOWED = {
    *(exp.Select, exp.From, exp.Join, exp.Where, exp.Group, exp.Having, exp.Order, exp.Ordered),
    *(exp.Limit, exp.Offset, exp.Distinct, exp.With, exp.CTE, exp.Subquery, exp.Values, exp.Tuple),
    *(exp.Union, exp.Except, exp.Intersect, exp.Rollup, exp.Cube, exp.GroupingSets),
    *(exp.Table, exp.TableAlias, exp.Column, exp.Identifier, exp.Alias, exp.Star, exp.Paren),
    *(exp.Literal, exp.Boolean, exp.Null, exp.Interval, exp.Var),
    *(exp.Cast, exp.DataType, exp.DataTypeParam),
    *(exp.And, exp.Or, exp.Not, exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Is),
    *(exp.NullSafeEQ, exp.NullSafeNEQ, exp.Between, exp.In, exp.Exists, exp.Any, exp.All),
    *(exp.Like, exp.ILike, exp.Case, exp.If, exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least),
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg),
    *(exp.Abs, exp.Ceil, exp.Floor, exp.Round, exp.Sqrt, exp.Ln),
    *(exp.Lower, exp.Upper, exp.Length, exp.Substring, exp.Trim, exp.Left, exp.Right),
    *(exp.Extract, exp.Year, exp.Month, exp.Day, exp.DateTrunc, exp.TimestampTrunc),
    *(exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.StddevSamp, exp.StddevPop, exp.Filter),
    *(exp.Window, exp.WindowSpec, exp.RowNumber, exp.Rank, exp.DenseRank, exp.Lag, exp.Lead),
}
TYPES = (
    *("boolean", "smallint", "int", "bigint", "float", "double", "decimal", "text", "varchar"),
    *("date", "time", "timestamp", "timestampntz", "timestamptz", "uuid"),
)
TUPLE_HOLDERS = (
    exp.Values,
    exp.In,
    exp.Distinct,
    exp.Group,
    exp.GroupingSets,
    exp.Rollup,
    exp.Cube,
)
# These are printed without quotes.
WORD = re.compile(r"[A-Za-z_]+")
NUMBER = re.compile(r"-?[0-9]*\.?[0-9]*([eE][+-]?[0-9]+)?")
# DuckDB gives a double for these, whatever it is given.
FRACTIONAL = (exp.Avg, exp.StddevSamp, exp.StddevPop)


def translate(task: Task, dialect: str) -> str:
    """Each source is a table named for its schema. Every name is in lower case."""
    tree = parse_query(task.sql).tree
    for node in tree.walk():
        if not _is_allowed(node):
            said = node.sql(DIALECT, comments=False)
            raise EngineUnable(f"On {dialect}, Carbon does not run {said:.80}. Use duckdb.")
    for name in tree.find_all(exp.Identifier):
        name.set("this", name.name.lower())
    _rename_tables(tree, {source.schema for source in task.sources}, dialect)
    _check_columns(tree, task, dialect)
    for node in list(tree.find_all(exp.Div, *FRACTIONAL)):
        operands = node.this.expressions if isinstance(node.this, exp.Distinct) else [node.this]
        for operand in list(operands):
            cast = operand.replace(exp.Cast(to=exp.DataType.build("double")))
            cast.set("this", operand)
    try:
        return tree.sql(dialect, identify=True, comments=False, unsupported_level=ErrorLevel.RAISE)
    except (SqlglotError, RecursionError) as error:
        raise EngineUnable(f"The query has no form on {dialect}: {error}") from None


def respelled(task: Task, names: list[str]) -> list[str]:
    """An answer's columns in the case that the query or the table gave them."""
    known = [name for source in task.sources for name in source.shape.names]
    known += [alias.alias for alias in parse_query(task.sql).tree.find_all(exp.Alias)][::-1]
    spellings = {name.lower(): name for name in known}
    return [spellings.get(name, name) for name in names]


def _is_allowed(node: exp.Expr) -> bool:
    match node:
        case exp.DataType():
            return type(node) in ALLOWED and node.is_type(*TYPES)
        case exp.Var():
            return bool(WORD.fullmatch(node.name))
        case exp.Literal() if not node.is_string or node.find_ancestor(exp.Interval, exp.DataType):
            return bool(NUMBER.fullmatch(node.name))
        case exp.Literal() if isinstance(node.parent, exp.Extract) and node.arg_key == "this":
            return bool(WORD.fullmatch(node.name))
        case exp.Interval():
            return isinstance(node.this, exp.Literal) and isinstance(node.unit, exp.Var)
        case exp.Tuple():
            return isinstance(node.parent, TUPLE_HOLDERS)
        case exp.Column() if node.is_star:
            return isinstance(node.parent, exp.Select)
        case exp.Star():
            return isinstance(node.parent, exp.Select | exp.Column | exp.Count)
        case exp.With():
            return not node.recursive
        case exp.Join():
            return node.method in ("", "NATURAL")
        case exp.Table():
            return isinstance(node.this, exp.Identifier) and not node.catalog
    return type(node) in ALLOWED


def _check_columns(tree: exp.Expr, task: Task, dialect: str) -> None:
    """To PostgreSQL, `t.name` is a call of the function `name` where `t` has no such column."""
    schema: dict[str, object] = {
        source.schema: {name.lower(): "unknown" for name in source.shape.names}
        for source in task.sources
    }
    try:
        resolved = qualify(tree.copy(), dialect=DIALECT, schema=schema)
    except (SqlglotError, RecursionError) as error:
        raise EngineUnable(f"On {dialect}, every column must be known. {error!s:.200}") from None
    if resolved.find(exp.TableColumn):
        raise EngineUnable(f"On {dialect}, a whole row cannot be used as a value. Use duckdb.")


def _rename_tables(tree: exp.Expr, sources: set[str], dialect: str) -> None:
    """If the engine scopes a CTE differently, it finds no table at all, and never a real one."""
    made_up: dict[str, str] = {}

    def cte(name: str) -> str:
        return made_up.setdefault(name, f"carbon_cte_{len(made_up)}")

    for table in list(tree.find_all(exp.Table)):
        if table.db not in sources and not names_a_cte(table):
            raise EngineUnable(f"On {dialect}, SQL reads only the workspace's tables and views.")
        if not table.alias:
            table.set("alias", exp.TableAlias(this=table.this.copy()))
        table.set("this", exp.to_identifier(table.db or cte(table.name)))
        table.set("db", None)
    for definition in tree.find_all(exp.CTE):
        definition.args["alias"].set("this", exp.to_identifier(cte(definition.alias)))
    for column in tree.find_all(exp.Column):
        if column.db in sources:
            column.set("db", None)
