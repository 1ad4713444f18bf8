"""Translates a query's clauses. Whatever has no case here is refused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from sqlglot import exp

from governance.datasets.view_sql import find_cte, fold
from governance.sql.portable import casts
from governance.sql.portable import types as t
from governance.sql.portable.dialects import Dialect
from governance.sql.portable.expressions import (
    Expressions,
    NameScope,
    Relation,
    ScopedColumn,
    blaming,
    count_of,
    direction,
    only,
    qualifier,
)
from governance.sql.portable.types import Value, require

MODIFIERS = ("with_", "order", "limit", "offset")
GROUPINGS: dict[type, str] = {
    exp.Rollup: "ROLLUP",
    exp.Cube: "CUBE",
    exp.GroupingSets: "GROUPING SETS",
}

Named = list[tuple[str, Value]]
# SQL, and the columns that it brings into scope.
Scoped = tuple[str, list[ScopedColumn]]


@dataclass
class QueryTranslator:
    dialect: Dialect
    # By the schema that the query gives each. Its `sql` is the name of a table.
    sources: dict[str, Relation]
    ctes: dict[int, Relation] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=count)

    def query(self, node: exp.Expr, outer: NameScope | None) -> Relation:
        with blaming(node):
            prefix = self._with(node.args.get("with_"), outer)
            translate = self._select if isinstance(node, exp.Select) else self._compound
            relation = translate(node, outer)
            return replace(relation, sql=prefix + relation.sql + _limits(node))

    def _name(self, kind: str) -> str:
        return f"carbon_{kind}{next(self.numbers)}"

    def _in(self, scope: NameScope) -> Expressions:
        return Expressions(self.dialect, scope, self.query)

    def _with(self, clause: exp.With | None, outer: NameScope | None) -> str:
        if not clause:
            return ""
        only(clause, "expressions")
        definitions = []
        for cte in clause.expressions:
            only(cte, "this", "alias", "materialized")
            body, name = _renamed(self.query(cte.this, outer), cte), self._name("w")
            self.ctes[id(cte)] = replace(body, sql=name)
            definitions.append(f"{name} AS ({body.sql})")
        return f"WITH {', '.join(definitions)} "

    def _projection(self, selected: Named, rest: str, *, distinct: bool = False) -> Relation:
        require(not (distinct and any(value.type == t.NESTED for _, value in selected)))
        columns = [Value(self._name("c"), value.type) for _, value in selected]
        listed = ", ".join(f"{v} AS {c}" for (_, v), c in zip(selected, columns, strict=True))
        sql = f"SELECT {'DISTINCT ' * distinct}{listed}{rest}"
        return Relation(sql, [name for name, _ in selected], columns)

    def _over(self, inner: Relation, values: Sequence[Value]) -> Relation:
        selected = list(zip(inner.names, values, strict=True))
        return self._projection(selected, f" FROM ({inner.sql}) AS {self._name('t')}")

    def _compound(self, node: exp.Expr, outer: NameScope | None) -> Relation:
        match node:
            case exp.Subquery():
                only(node, "this", "alias", *MODIFIERS)
                inner = self.query(node.this, outer)
                if not any(node.args.get(clause) for clause in MODIFIERS):
                    return inner
            case exp.Values():
                inner = self._values(node, outer)
            case _:
                inner = self._set_operation(node, outer)
        relation = self._over(inner, inner.columns)
        selected = list(zip(inner.names, inner.columns, strict=True))
        order = self._order(node, selected, relation, NameScope())
        return replace(relation, sql=relation.sql + order)

    def _values(self, node: exp.Values, outer: NameScope | None) -> Relation:
        only(node, "expressions", "alias", *MODIFIERS)
        translate = self._in(NameScope(outer=outer)).value
        rows = [[translate(each) for each in row.expressions] for row in node.expressions]
        by_column = [self._stacked(column) for column in zip(*rows, strict=True)]
        columns = [Value(self._name("c"), column[0].type) for column in by_column]
        listed = ", ".join(f"({', '.join(map(str, row))})" for row in zip(*by_column, strict=True))
        alias = f"{self._name('t')}({', '.join(map(str, columns))})"
        sql = f"SELECT * FROM (VALUES {listed}) AS {alias}"
        return Relation(sql, [f"col{n}" for n in range(len(columns))], columns)

    def _stacked(self, values: Sequence[Value]) -> list[Value]:
        """Casts values to one column's type. A string literal is then text and nothing else."""
        return casts.unified(self.dialect, [replace(value, text=None) for value in values])

    def _set_operation(self, node: exp.Expr, outer: NameScope | None) -> Relation:
        require(isinstance(node, exp.Union | exp.Except | exp.Intersect))
        only(node, "this", "expression", "distinct", *MODIFIERS)
        left, right = self.query(node.this, outer), self.query(node.expression, outer)
        pairs = [self._stacked(pair) for pair in zip(left.columns, right.columns, strict=True)]
        left = self._over(left, [a for a, _ in pairs])
        right = self._over(right, [b for _, b in pairs])
        operator = node.key.upper() + ("" if node.args.get("distinct") else " ALL")
        return replace(left, sql=f"({left.sql}) {operator} ({right.sql})")

    def _select(self, node: exp.Expr, outer: NameScope | None) -> Relation:
        clauses = ("expressions", "distinct", "from_", "joins", "where", "group", "having")
        only(node, *clauses, *MODIFIERS)
        if distinct := node.args.get("distinct"):
            only(distinct)
        sql, columns = self._from(node, outer)
        names = [fold(each.alias) for each in node.expressions if each.alias]
        aliases: dict[str, Value | None] = dict.fromkeys(names)
        scope = NameScope(columns, outer, aliases)
        selected: Named = []
        for each in node.expressions:
            selected += self._selected(each, scope)
            if names.count(fold(each.alias)) == 1:
                aliases[fold(each.alias)] = replace(selected[-1][1], text=None)
        if where := node.args.get("where"):
            sql += f" WHERE {self._in(scope).condition(where.this)}"
        if group := node.args.get("group"):
            only(group, "expressions")
            sql += f" GROUP BY {self._keys(group.expressions, selected, scope)}"
        if having := node.args.get("having"):
            sql += f" HAVING {self._in(scope).condition(having.this)}"
        relation = self._projection(selected, sql, distinct=bool(distinct))
        return replace(relation, sql=relation.sql + self._order(node, selected, relation, scope))

    def _selected(self, node: exp.Expr, scope: NameScope) -> Named:
        if isinstance(star := node.this if isinstance(node, exp.Column) else node, exp.Star):
            only(star)
            require(columns := scope.star(qualifier(node) if isinstance(node, exp.Column) else ""))
            return [(column.name, column.value) for column in columns]
        plain = _bare(node.unalias())
        name = node.alias or (plain.name if isinstance(plain, exp.Column) else "")
        return [(fold(name), self._in(scope).value(plain))]

    def _keys(self, nodes: Sequence[exp.Expr], selected: Named, scope: NameScope) -> str:
        keys = []
        for node in nodes:
            if type(node) in GROUPINGS:
                require(self.dialect.totals_nothing and node.expressions)
                inner = self._keys(node.expressions, selected, scope)
                keys.append(f"{GROUPINGS[type(node)]} ({inner})")
            elif isinstance(node, exp.Tuple):
                keys.append(f"({self._keys(node.expressions, selected, scope)})")
            elif (position := _position(node, selected)) is None:
                keys.append(self._in(scope).key(node).sql)
            else:
                require(selected[position][1].type not in (t.NESTED, t.NULL))
                keys.append(selected[position][1].sql)
        return ", ".join(keys)

    def _order(self, node: exp.Expr, selected: Named, relation: Relation, scope: NameScope) -> str:
        if not (order := node.args.get("order")):
            return ""
        only(order, "expressions")
        keys = []
        for key in order.expressions:
            position, plain = _position(key.this, selected), _bare(key.this)
            if isinstance(plain, exp.Column) and not plain.table:
                # By itself, a name means a column of the answer before any other.
                named = [n for n, (name, _) in enumerate(selected) if name == fold(plain.name)]
                require(len({selected[n][1] for n in named}) < 2)
                position = next(iter(named), None)
            value = self._in(scope).key(plain) if position is None else relation.columns[position]
            require(value.type != t.NESTED)
            keys.append(f"{value} {direction(key)}")
        return f" ORDER BY {', '.join(keys)}"

    def _from(self, select: exp.Expr, outer: NameScope | None) -> Scoped:
        """Translates FROM. Joins get parentheses: Spark would bind a comma as tightly as JOIN."""
        if not (first := select.args.get("from_")):
            return "", []
        finished: list[str] = []
        before: list[ScopedColumn] = []
        sql, columns = self._table(first.this, outer)
        for join in select.args.get("joins") or ():
            only(join, "this", "kind", "side", "method", "on", "using")
            earlier = NameScope([*before, *columns], outer, lateral=True)
            table, added = self._table(join.this, earlier)
            if any(value for key, value in join.args.items() if key != "this"):
                around = NameScope(before, outer, lateral=True)
                with blaming(join):
                    sql, columns = self._join(join, (sql, columns), (table, added), around)
            else:
                finished.append(sql)
                before += columns
                sql, columns = table, added
        return f" FROM {', '.join([*finished, sql])}", [*before, *columns]

    def _join(self, join: exp.Join, first: Scoped, second: Scoped, outer: NameScope) -> Scoped:
        require(join.kind in ("", "INNER", "OUTER", "CROSS") and join.method in ("", "NATURAL"))
        require(join.side in ("", "LEFT", "RIGHT", "FULL"))
        (left_sql, left), (right_sql, right) = first, second
        if join.kind == "CROSS":
            return f"({left_sql} CROSS JOIN {right_sql})", [*left, *right]
        if on := join.args.get("on"):
            columns = [*left, *right]
            condition = self._in(NameScope(columns, outer)).condition(on).sql
        else:
            shared = [fold(name.name) for name in join.args.get("using") or ()]
            if join.method:
                # DuckDB names a column that has no alias after its expression.
                require(all(column.name for column in right))
                shared = [c.name for c in right if c.name in {each.name for each in left}]
            condition, columns = _using(shared, join.side, left, right)
        return f"({left_sql} {join.side} JOIN {right_sql} ON {condition})", columns

    def _table(self, node: exp.Expr, outer: NameScope | None) -> Scoped:
        also = None
        if isinstance(node, exp.Table):
            only(node, "this", "db", "alias")
            with blaming(node):
                require(isinstance(node.this, exp.Identifier))
                require((cte := find_cte(node)) or node.db in self.sources)
            relation = self.ctes[id(cte)] if cte else self.sources[node.db]
            also = None if cte or node.alias else f"{node.db}.{fold(node.name)}"
        else:
            relation = self.query(node, outer)
            relation = replace(relation, sql=f"({relation.sql})")
        relation, made_up = _renamed(relation, node), self._name("t")
        table = fold(node.alias_or_name if isinstance(node, exp.Table) else node.alias)
        columns = [
            ScopedColumn(table, name, Value(f"{made_up}.{column}", column.type), source=also)
            for name, column in zip(relation.names, relation.columns, strict=True)
        ]
        return f"{relation.sql} AS {made_up}", columns


def _using(
    names: list[str], side: str, left: list[ScopedColumn], right: list[ScopedColumn]
) -> Scoped:
    """Translates USING. As in DuckDB, a merged column stays where the left one was."""
    require(names)
    tests, merged = [], {}
    for name in names:
        a, b = NameScope(left).resolve("", name), NameScope(right).resolve("", name)
        require(a.type == b.type != t.NESTED)
        tests.append(f"{a} = {b}")
        merged[name] = {"RIGHT": b, "FULL": Value(f"COALESCE({a}, {b})", a.type)}.get(side, a)
    columns = []
    for column in left:
        if column.name in merged and not column.merged:
            columns.append(ScopedColumn("", column.name, merged[column.name]))
        columns.append(replace(column, merged=column.merged or column.name in merged))
    columns += [replace(column, merged=column.name in merged) for column in right]
    return " AND ".join(tests), columns


def _renamed(relation: Relation, aliased: exp.Expr) -> Relation:
    given = [fold(name) for name in aliased.alias_column_names]
    require(len(given) <= len(relation.names))
    return replace(relation, names=[*given, *relation.names[len(given) :]])


def _bare(node: exp.Expr) -> exp.Expr:
    return _bare(node.this) if isinstance(node, exp.Paren) else node


def _position(key: exp.Expr, selected: Named) -> int | None:
    """The column that a number stands for, in GROUP BY or ORDER BY."""
    if not isinstance(key := _bare(key), exp.Literal):
        return None
    require(0 < (number := count_of(key)) <= len(selected))
    return number - 1


def _limits(node: exp.Expr) -> str:
    sql = ""
    for name in ("limit", "offset"):
        if clause := node.args.get(name):
            only(clause, "expression")
            sql += f" {name.upper()} {count_of(clause.expression)}"
    return sql
