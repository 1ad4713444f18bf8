"""Resolves a column's name as DuckDB does, and refuses where another engine might not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from governance.sql.portable.types import Untranslatable, Value, require


@dataclass(frozen=True)
class Column:
    """Its names are folded."""

    table: str
    name: str
    value: Value
    # USING has merged it with another, so only `table.name` still means it.
    merged: bool = False
    # The table's other name, with its schema.
    source: str | None = None


@dataclass(frozen=True)
class Scope:
    columns: Sequence[Column] = ()
    outer: "Scope | None" = None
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

    def star(self, table: str = "") -> list[Column]:
        return [
            c for c in self.columns if (table in (c.table, c.source) if table else not c.merged)
        ]
