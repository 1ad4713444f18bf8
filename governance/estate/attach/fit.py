"""Holds a mapping against the live database: what is there, what is not, and what that costs."""

import json
from dataclasses import dataclass, field

from governance.estate.attach.expected import EVENTS, ROWS, TABLES, Column, Table
from governance.estate.attach.live import Database, LiveColumn, LiveTable, Session
from governance.estate.attach.mapping import Mapping, instead
from governance.estate.attachment import Mode
from governance.estate.quoting import identifier, literal

TEXT = ("text", "varchar", "citext")
TIMES = ("timestamptz", "timestamp")
# The owner's types that each of Carbon's can stand over.
ACCEPTED = {
    "uuid": ("uuid", *TEXT),
    "text": (*TEXT, "enum"),
    "jsonb": ("jsonb", "json"),
    "bigint": ("int8", "int4", "int2", "numeric"),
    "boolean": ("bool",),
    "timestamptz": TIMES,
}


@dataclass(frozen=True)
class Note:
    key: str
    says: str

    def __str__(self) -> str:
        return f"{self.key}: {self.says}"


@dataclass(frozen=True)
class Match:
    """One of Carbon's tables beside the owner's, with their column for each of its own."""

    ours: Table
    theirs: LiveTable
    columns: dict[str, LiveColumn]


@dataclass
class Fit:
    mapping: Mapping
    matches: dict[str, Match] = field(default_factory=dict)
    # These stop an attach.
    problems: list[Note] = field(default_factory=list)
    # Carbon derives these, and keeps on its own side what it writes to them.
    missing: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)


def accepts(table: Table, ours: Column, theirs: LiveColumn) -> bool:
    is_deleted_at = (table.name, ours.name) == ("datasets", "status") and theirs.base in TIMES
    return is_deleted_at or theirs.base in ACCEPTED[ours.type]


def fit(session: Session, database: Database, mapping: Mapping, mode: Mode) -> Fit:
    result = Fit(mapping)
    for table in TABLES.values():
        if theirs := _find(table, database, result):
            columns = {
                column.name: found
                for column in table.columns
                if (found := _find_column(table, column, theirs, result))
            }
            match = result.matches[table.name] = Match(table, theirs, columns)
            _check_access(session, match, mode, result)
            _check_values(session, match, result)
            _check_inserts(match, result)
    if mode == Mode.GOVERN and not result.problems:
        _check_positions(session, result.matches[ROWS], result)
    if not result.problems:
        _check_seal(session, result.matches["dataset_transactions"], result)
    if not (mapping.iceberg.names or mapping.iceberg.path):
        says = "With neither names nor path, none of their datasets finds its Iceberg table."
        result.warnings.append(Note("iceberg", says))
    return result


def _find(table: Table, database: Database, result: Fit) -> LiveTable | None:
    key, named = f"tables.{table.name}", result.mapping.of(table.name).name
    schema, name = result.mapping.place(table.name)
    if named is not None and (schema, name) in database:
        return database[schema, name]
    if named or table.cost is None:
        others = [other for place, other in database if place == schema]
        fix = instead(name, others) if others else "That schema has no tables: set `schema`."
        result.problems.append(Note(f"{key}.name", f"There is no table {schema}.{name}. {fix}"))
    else:
        result.missing.append(Note(key, table.cost))
    return None


def _find_column(table: Table, ours: Column, theirs: LiveTable, result: Fit) -> LiveColumn | None:
    key, given = f"tables.{table.name}.columns.{ours.name}", result.mapping.of(table.name).columns
    name = given.get(ours.name, ours.name)
    found = theirs.columns.get(name or "")
    if found and accepts(table, ours, found):
        if ours.type == "uuid" and found.base != "uuid" and ours.name != "warehouse_id":
            says = "It is text: each value must be a UUID, and look-ups by it use no index."
            result.warnings.append(Note(key, says))
        return found
    if found:
        fix = "Name another column" + (", or say false." if ours.derived else ".")
        says = f"{theirs}.{name} is {found.type}, and Carbon needs {ours.type}. {fix}"
        result.problems.append(Note(key, says))
    elif ours.derived is None and not name:
        says = f"Carbon cannot do without it. Name a column of {theirs} that is {ours.type}."
        result.problems.append(Note(key, says))
    elif name and (ours.derived is None or ours.name in given):
        says = f"{theirs} has no column {name}. {instead(name, theirs.columns)}"
        result.problems.append(Note(key, says))
    else:
        result.missing.append(Note(key, ours.cost))
    return None


def _check_access(session: Session, match: Match, mode: Mode, result: Fit) -> None:
    key, (hidden, held) = f"tables.{match.ours.name}", match.theirs.access(session)
    if lacking := [each for each in privileges(match.ours, mode) if each not in held]:
        says = f"Grant this role {', '.join(lacking)} on {match.theirs}, and USAGE on its schema."
        result.problems.append(Note(key, says))
    if hidden:
        says = f"Row security would hide rows of {match.theirs}. Give this role BYPASSRLS."
        result.problems.append(Note(key, says))


def privileges(table: Table, mode: Mode) -> tuple[str, ...]:
    if mode == Mode.GOVERN:
        return table.privileges
    return () if table.name == EVENTS else ("SELECT",)


def _check_values(session: Session, match: Match, result: Fit) -> None:
    table = match.ours.name
    for name, theirs in match.columns.items():
        values = match.ours[name].values
        if not values or theirs.base in TIMES or table == "project_files":
            continue
        known = {each for ours in values for each in result.mapping.spellings(table, name, ours)}
        if strange := set(match.theirs.sample(session, theirs.name, 20)) - known:
            says = (
                f"Carbon takes {', '.join(map(repr, sorted(strange)))} for none of "
                f"{', '.join(values)}. Map any that means one of these."
            )
            result.warnings.append(Note(f"tables.{table}.values.{name}", says))


def _check_inserts(match: Match, result: Fit) -> None:
    key, fill = f"tables.{match.ours.name}.fill", result.mapping.of(match.ours.name).fill
    mapped = {column.name for column in match.columns.values()}
    extra = {name: each for name, each in match.theirs.columns.items() if name not in mapped}
    for name in fill.keys() - extra.keys():
        says = f"{match.theirs} has no unmapped column {name}. {instead(name, extra)}"
        result.problems.append(Note(f"{key}.{name}", says))
    for name, column in extra.items():
        if column.not_null and not column.has_default and name not in fill:
            says = "It is required and has no default. Unless a trigger fills it, give it a value."
            result.warnings.append(Note(f"{key}.{name}", says))


def _check_seal(session: Session, transactions: Match, result: Fit) -> None:
    """With a wrong seal every native passes for a mirror, and a census finds nothing amiss."""
    seal, metadata = result.mapping.seal, identifier(transactions.columns["metadata"].name)
    mark = f"{metadata}::jsonb #> ARRAY[{', '.join(map(literal, seal.path))}]::text[]"
    sealed = f"({mark} = {literal(json.dumps(seal.value))}::jsonb) IS TRUE AS sealed"
    part = f"SELECT {sealed} FROM {transactions.theirs.sql} LIMIT 1000000"
    if session.execute(f"SELECT FROM ({part}) AS part HAVING NOT bool_or(sealed)").rowcount:
        says = (
            f"No transaction that was read has {json.dumps(seal.value)} at {'.'.join(seal.path)}, "
            "so the census will see no natives. If there are any, set path and value."
        )
        result.warnings.append(Note("seal", says))


def _check_positions(session: Session, rows: Match, result: Fit) -> None:
    """Rows are deleted by position, so two in one place would go together."""
    if (position := rows.columns.get("position")) is None or position.has_default:
        return
    dataset, place = identifier(rows.columns["dataset_id"].name), identifier(position.name)
    repeats = f"GROUP BY {dataset}, {place} HAVING count(*) > 1 OR {place} IS NULL LIMIT 1"
    if session.execute(f"SELECT FROM {rows.theirs.sql} {repeats}").rowcount:
        says = f"{position.name} is null or repeats within a dataset. Say false."
        result.problems.append(Note(f"tables.{ROWS}.columns.position", says))
