"""Translates one column's value in SQL, from the owner's terms into Carbon's and back."""

import json
from dataclasses import dataclass
from string import Formatter

from governance.estate.attach.expected import FLAGS, NULL
from governance.estate.attach.fit import ANY_PORT, TIMES, Match
from governance.estate.attach.mapping import Mapping
from governance.estate.raw_sql import identifier, literal
from governance.models import SEAL
from storage.rows.shape import JSON_TYPES
from storage.rows.types import PRIMITIVES

_SPELLINGS = {
    "string": "text, varchar, char, character, character varying, str",
    "long": "integer, bigint, smallint, int2, int4, int8, int32, int64, serial, bigserial",
    "double": "number, numeric, decimal, double precision, real, float4, float8, float64",
    "boolean": "bool",
    "timestamp": "timestamp without time zone",
    "timestamptz": "datetime, date-time, timestamp with time zone",
    "time": "time without time zone",
    "binary": "bytea, bytes, blob",
    "object": "json, jsonb",
}
TYPES = {name: name for name in (*PRIMITIVES, *JSON_TYPES)} | {
    theirs: ours for ours, names in _SPELLINGS.items() for theirs in names.split(", ")
}
OWN = "carbon."
FIGURES = ("row_count", "size_bytes", "column_count")
SEALS, SHAPE = ("dataset_transactions", "metadata"), ("datasets", "schema")


@dataclass(frozen=True)
class ColumnTranslation:
    """Builds SQL for one table's columns. In every expression the owner's row is `t`."""

    match: Match
    mapping: Mapping
    # What the names of Carbon's views and functions start with.
    home: str = OWN

    @property
    def table(self) -> str:
        return self.match.ours.name

    @property
    def kept(self) -> list[str]:
        """The columns whose values Carbon keeps on its own side."""
        absent = (each for each in self.match.ours.columns if each.name not in self.match.columns)
        return [each.name for each in absent if not (each.extra or each.name in ("id", "position"))]

    def stored(self, name: str) -> str:
        theirs = self.match.columns[name]
        # To postgres_fdw an enum is text. This keeps a comparison valid when it is sent there.
        as_text = " || ''" if theirs.base == "enum" else ""
        kind = theirs.base if theirs.base in TIMES else self.match.ours[name].type
        return f"(t.{identifier(theirs.name)}::{kind}{as_text})"

    def read(self, name: str) -> str:
        ours, theirs = self.match.ours[name], self.match.columns.get(name)
        if ours.extra:
            return self.stored(name) if theirs else f"NULL::{ours.type}"
        if theirs is None and name not in self.kept:
            value = NULL
        elif theirs is None:
            arrow = "->" if ours.type == "jsonb" else "->>"
            value = f"({self._facts} {arrow} {literal(name)})::{ours.type}"
        else:
            value = self._inward(name, self.stored(name))
            if theirs.not_null or ours.type in ("uuid", "bigint", "timestamptz"):
                return f"({value})::{ours.type}"
        otherwise = self._derived(ours.derived) if ours.derived else ours.default or NULL
        return f"coalesce({value}, {otherwise})::{ours.type}"

    def inserted(self, name: str, value: str) -> str:
        if (self.table, name) == SHAPE:
            return self._cast(name, self._their_shape(NULL, NULL, value))
        return self._cast(name, self._outward(name, value))

    def updated(self, name: str, old: str, new: str) -> str:
        if (self.table, name) == SHAPE:
            return self._cast(name, self._their_shape(self.stored(name), old, new))
        if name == "metadata":
            sides = f"{self._outward(name, old)}, {self._outward(name, new)}"
            return self._cast(name, f"{self.home}estate_patch({self.stored(name)}, {sides})")
        return self.inserted(name, new)

    @property
    def _facts(self) -> str:
        # Not a join, so that a row lock on the view is a lock on the owner's row and no other.
        return (
            f"(SELECT facts FROM {self.home}estate_kept kept"
            f" WHERE kept.relation = {literal(self.table)} AND kept.id = {self.read('id')})"
        )

    def _derived(self, template: str) -> str:
        known = {
            "default_catalog": literal(self.mapping.default_catalog),
            "default_schema": literal(self.mapping.default_schema),
        }
        names = {name for _, name, _, _ in Formatter().parse(template) if name}
        return template.format_map({name: known.get(name) or self.read(name) for name in names})

    def _inward(self, name: str, value: str) -> str:
        if (self.table, name) == SHAPE:
            shapes = self.mapping.shapes
            types = TYPES | {theirs.lower(): ours for theirs, ours in shapes.types.items()}
            how = f"{_path(shapes.path)}, {_json(types)}, {self._facts}"
            return f"{self.home}estate_shape({value}, {how})"
        document = f"{self.home}estate_object({value})"
        if (self.table, name) == SEALS:
            seal = self.mapping.seal
            sealed = f"{value} #> {_path(seal.path)} = {_json(seal.value)}"
            return (
                f"CASE WHEN {sealed} THEN {document} || {_json({'sink': SEAL})}"
                f" ELSE {document} - 'sink' END"
            )
        if name == "metadata":
            found = f"{value} #> {_path(self.mapping.provenance.path)}"
            return f"{self.home}estate_put({document} - 'provenance', '{{provenance}}', {found})"
        if self._is_deleted_at(name):
            return f"CASE WHEN {value} IS NULL THEN 'active' ELSE 'deleted' END"
        if (any_port := self._any_port(name)) is not None:
            return f"nullif({value}, {literal(any_port)})"
        renamed = self._values(name).items()
        return _renamed(value, {each: ours for ours, theirs in renamed for each in theirs})

    def _outward(self, name: str, value: str) -> str:
        if (self.table, name) == SEALS:
            seal = self.mapping.seal
            mark = f"CASE WHEN {value} ->> 'sink' = {literal(SEAL)} THEN {_json(seal.value)} END"
            return f"{self.home}estate_put({value} - 'sink', {_path(seal.path)}, {mark})"
        if name == "metadata":
            path = _path(self.mapping.provenance.path)
            return f"{self.home}estate_put({value} - 'provenance', {path}, {value} -> 'provenance')"
        if self._is_deleted_at(name):
            return f"CASE WHEN {value} = 'deleted' THEN now() END"
        if (any_port := self._any_port(name)) is not None:
            return f"coalesce({value}, {literal(any_port)})"
        if name in FIGURES and self.match.columns[name].base == "int4":
            return f"CASE WHEN {value} < {2**31} THEN {value} END"  # Too large to hold: unknown.
        return _renamed(value, {ours: theirs[0] for ours, theirs in self._values(name).items()})

    def _their_shape(self, stored: str, old: str, new: str) -> str:
        shapes = self.mapping.shapes
        names = {ours: theirs for theirs, ours in reversed(shapes.types.items())}
        how = f"{literal(shapes.form)}, {_path(shapes.path)}, {_json(names)}"
        return f"{self.home}estate_their_shape({stored}, {old}, {new}, {how})"

    def _cast(self, name: str, value: str) -> str:
        return f"({value})::{self.match.columns[name].type}"

    def _values(self, name: str) -> dict[str, list[str]]:
        return self.mapping.of(self.table).values.get(name, {})

    def _any_port(self, name: str) -> str | None:
        if self.table not in FLAGS or name != "port":
            return None
        if self.mapping.any_port is None and self.match.columns[name].not_null:
            return ANY_PORT
        return self.mapping.any_port

    def _is_deleted_at(self, name: str) -> bool:
        return name == "status" and self.match.columns[name].base in TIMES


def _renamed(value: str, names: dict[str, str]) -> str:
    cases = [f"WHEN {value} = {literal(old)} THEN {literal(new)}" for old, new in names.items()]
    return f"CASE {' '.join(cases)} ELSE {value} END" if cases else value


def _path(keys: list[str]) -> str:
    return f"ARRAY[{', '.join(map(literal, keys))}]::text[]"


def _json(value: object) -> str:
    return f"{literal(json.dumps(value))}::jsonb"
