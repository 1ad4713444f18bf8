"""The columns and rows of a table that a query can need. When in doubt, all of them."""

import re
from collections.abc import Iterable, Iterator

from sqlglot import exp

from governance.sql.statements import quoted
from storage.errors import BadRequest
from storage.tables.predicates import parse_filter
from storage.tables.selection import Selection
from storage.tables.shape import Shape

# Each of these can use a column without naming it.
UNNAMED = (exp.Columns, exp.PositionalColumn, exp.Pivot, exp.Describe, exp.Summarize)
TESTS = (exp.EQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In)
# Floats and times are left out: engines and Iceberg differ on NaN, rounding and zones.
NUMBERS = re.compile(r"int|long|decimal.*")
PLAIN_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")


def columns(tree: exp.Expr, schema: str, shape: Shape) -> list[str]:
    """Those whose name appears anywhere in the query."""
    mentions = _mentions(tree, schema)
    rows = {table.alias_or_name.lower() for table in mentions}
    if (
        tree.find(*UNNAMED)
        or any(table.alias_column_names or _has_star(table) for table in mentions)
        or any(join.method == "NATURAL" for join in tree.find_all(exp.Join))
        or any(column.name.lower() in rows for column in tree.find_all(exp.Column))
        or any(_call_on_a_row(dot, rows) for dot in tree.find_all(exp.Dot))
        or any(alias.args.get("columns") for alias in _aliased_joins(tree))
    ):
        return list(shape.names)
    spoken = {node.name.lower() for node in tree.find_all(exp.Identifier)}
    return [name for name in shape.names if name.lower() in spoken] or [shape.names[0]]


def names_no_column(tree: exp.Expr, shapes: Iterable[Shape]) -> bool:
    """Whether a name is likely misspelt. The engine suggests only among the columns it is given."""
    known = {name.lower() for shape in shapes for name in shape.names}
    names = tree.find_all(exp.Identifier)
    known |= {name.name.lower() for name in names if not isinstance(name.parent, exp.Column)}
    return any(
        not column.table and column.name.lower() not in known
        for column in tree.find_all(exp.Column)
    )


def condition(tree: exp.Expr, schema: str, shape: Shape) -> str | None:
    """A filter for the door, which passes every row that any mention of the table needs."""
    each = [" AND ".join(_tests(table, shape)) for table in _mentions(tree, schema)]
    if not (each and all(each)):
        return None
    where = " OR ".join(f"({tests})" for tests in dict.fromkeys(each))
    try:
        Selection(shape, where=where)
    except BadRequest:
        return None
    return where


def _mentions(tree: exp.Expr, schema: str) -> list[exp.Table]:
    return [table for table in tree.find_all(exp.Table) if table.db == schema]


def _has_star(table: exp.Table) -> bool:
    select = table.find_ancestor(exp.Select)
    stars = select.find_all(exp.Star) if select else ()
    return select is None or any(not isinstance(star.parent, exp.Count) for star in stars)


def _call_on_a_row(dot: exp.Dot, rows: set[str]) -> bool:
    return any(name.name.lower() in rows for name in dot.this.find_all(exp.Identifier))


def _aliased_joins(tree: exp.Expr) -> Iterator[exp.TableAlias]:
    for alias in tree.find_all(exp.TableAlias):
        if isinstance(alias.parent, exp.Subquery) and isinstance(alias.parent.unnest(), exp.Table):
            yield alias


def _tests(table: exp.Table, shape: Shape) -> Iterator[str]:
    select = table.parent.parent if isinstance(table.parent, exp.From | exp.Join) else None
    if not (isinstance(select, exp.Select) and (where := select.args.get("where"))):
        return
    joins = select.args.get("joins") or ()
    if (
        table.alias_column_names
        or select.find(exp.Pivot, exp.TableSample)
        or any(j.method or j.side or j.kind not in ("", "INNER", "CROSS") for j in joins)
    ):
        return
    top = where.this.unnest()
    for test in top.flatten() if isinstance(top, exp.And) else [top]:
        if text := _test(test, table, shape):
            yield text


def _test(test: exp.Expr, table: exp.Table, shape: Shape) -> str | None:
    column = test.this if isinstance(test, TESTS) and not test.args.get("negate") else None
    if not isinstance(column, exp.Column) or column.db:
        return None
    if column.table.lower() not in ("", table.alias_or_name.lower()):
        return None
    found = next((c for c in shape.columns if c.name.lower() == column.name.lower()), None)
    if found is None:
        return None
    plain = test.copy()
    for operand in list(plain.iter_expressions()):
        if operand is plain.this:
            operand.replace(exp.var(quoted(found.name)))
        elif value := _value(operand, str(found.type)):
            operand.replace(value)
        else:
            return None
    try:
        parse_filter(text := plain.sql(comments=False), shape)
    except BadRequest:
        return None
    return text


def _value(node: exp.Expr, kind: str) -> exp.Expr | None:
    if kind == "date" and type(node) is exp.Cast and node.to.is_type("date"):
        node = node.this
    if kind in ("date", "string"):
        return node.copy() if node.is_string else None
    is_plain = node.is_number and PLAIN_NUMBER.fullmatch(node.sql(comments=False))
    return node.copy() if NUMBERS.fullmatch(kind) and is_plain else None
