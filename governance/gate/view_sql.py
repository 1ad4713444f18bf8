"""Finds the tables that a view reads."""

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

from governance.refusals import Invalid

FIELD = "view_definition"


def tables_of(
    sql: str, dialect: str = "duckdb", *, only_tables: bool = False
) -> list[tuple[str, ...]]:
    """Each as written, in parts. Common table expressions are left out.

    So are table functions, which may read anything; `only_tables` refuses them instead.
    """
    try:
        statements = [each for each in sqlglot.parse(sql, dialect=dialect) if each]
    except ParseError as error:
        at = error.errors[0] if error.errors else {}
        place = f"line {at.get('line')}, near {at.get('highlight')!r}"
        raise Invalid(f"The SQL does not parse at {place}.", field=FIELD) from None
    except (SqlglotError, RecursionError):
        raise Invalid(
            "The SQL does not parse. Check its quotes and nesting.", field=FIELD
        ) from None
    match statements:
        case [exp.Query() as query] if not query.find(exp.DML, exp.Into):
            pass
        case _:
            raise Invalid("A view is defined by exactly one query.", field=FIELD)
    read = list(query.find_all(exp.Table, bfs=False))
    tables = [table for table in read if isinstance(table.this, exp.Identifier | exp.Dot)]
    if only_tables and len(tables) < len(read):
        raise Invalid("The SQL reads from a function.", field=FIELD)
    names = (tuple(part.name for part in table.parts) for table in tables if not names_a_cte(table))
    return list(dict.fromkeys(names))


def names_a_cte(table: exp.Table) -> bool:
    """A CTE is visible after its own definition, and within it only if it is recursive."""
    if table.db:
        return False
    node: exp.Expr = table
    while parent := node.parent:
        if isinstance(parent, exp.With):
            visible = parent.expressions if parent.recursive else parent.expressions[: node.index]
        else:
            visible = [] if isinstance(node, exp.With) else getattr(parent, "ctes", [])
        if any(cte.alias.lower() == table.name.lower() for cte in visible):
            return True
        node = parent
    return False
