"""Checks a mapping against the live database: what is there, what is missing, and the effect."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from governance.estate.attach import introspection
from governance.estate.attach.constraints import Objection, objections
from governance.estate.attach.expected import EVENTS, FLAGS, ROWS, TABLES, Column, Table
from governance.estate.attach.introspection import Access, Database, LiveColumn, LiveTable, Session
from governance.estate.attach.mapping import Mapping, instead
from governance.estate.attachment import Mode
from governance.estate.raw_sql import identifier
from storage.messages import _

TEXT = ("text", "varchar", "citext")
TIMES = ("timestamptz", "timestamp")
ANY_PORT = "*"
# Values that Carbon only reads.
NEVER_WRITTEN = ("aborted", "folder")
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
        return self.key + ": " + self.says


UNFILLED = _("It is required and has no default. Unless a trigger fills it, give it a value.")
NO_USER = Note(
    "created_by",
    _(
        "The database needs one of the application's users on new rows. Set created_by to the id "
        "of a user that stands for Carbon. Until then it refuses new tenants, and births that name "
        "no user."
    ),
)


@dataclass(frozen=True)
class Match:
    """One of Carbon's tables beside the owner's, with their column for each of its own."""

    ours: Table
    theirs: LiveTable
    columns: dict[str, LiveColumn]
    access: Access


@dataclass
class Fit:
    mapping: Mapping
    matches: dict[str, Match] = field(default_factory=dict)
    # These stop an attach.
    problems: list[Note] = field(default_factory=list)
    # Carbon derives these, and keeps on its own side what it writes to them.
    missing: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
    # Constraints that refuse a value which Carbon writes, `iceberg` apart.
    objections: list[Objection] = field(default_factory=list)
    # Required columns that only a trigger could fill. A trial write tells whether one does.
    unfilled: list[Note] = field(default_factory=list)


def accepts(table: Table, ours: Column, theirs: LiveColumn) -> bool:
    is_deleted_at = (table.name, ours.name) == ("datasets", "status") and theirs.base in TIMES
    is_user_number = ours.name == "created_by" and theirs.base in ("uuid", *ACCEPTED["bigint"])
    return is_deleted_at or is_user_number or theirs.base in ACCEPTED[ours.type]


def fit(session: Session, database: Database, mapping: Mapping, mode: Mode) -> Fit:
    result = Fit(mapping)
    for table in TABLES.values():
        if theirs := _find(table, database, result):
            columns = _find_columns(session, table, theirs, result)
            match = Match(table, theirs, columns, theirs.access(session))
            result.matches[table.name] = match
            result.problems += access_problems(match, mode)
            _check_values(session, match, result)
            _check_inserts(match, result)
            _check_flags(match, result)
    if mode == Mode.GOVERN and not result.problems:
        _check_positions(session, result.matches[ROWS], result)
    if not (mapping.iceberg.names or mapping.iceberg.path):
        says = _("With neither names nor path, none of their datasets finds its Iceberg table.")
        result.warnings.append(Note("iceberg", says))
    return result


def _find(table: Table, database: Database, result: Fit) -> LiveTable | None:
    key, named = f"tables.{table.name}", result.mapping.of(table.name).name
    schema, name = result.mapping.place(table.name)
    if named is not None and (schema, name) in database:
        return database[schema, name]
    if named or table.cost is None:
        others = [other for place, other in database if place == schema]
        fix = instead(name, others) if others else _("That schema has no tables: set `schema`.")
        says = _("There is no table {schema}.{name}. {fix}")
        result.problems.append(Note(f"{key}.name", says.format(schema=schema, name=name, fix=fix)))
    else:
        result.missing.append(Note(key, table.cost))
    return None


def _find_columns(
    session: Session, table: Table, theirs: LiveTable, result: Fit
) -> dict[str, LiveColumn]:
    given, columns = result.mapping.of(table.name).columns, dict[str, LiveColumn]()
    for ours in table.columns:
        if ours.extra and ours.name not in given:
            found = theirs.columns.get(ours.name)
            # One with values needs their spellings, so only the mapping can name it.
            is_usable = found and accepts(table, ours, found) and not ours.values
            if found and is_usable and found not in columns.values():
                columns[ours.name] = found
        elif found := _find_column(table, ours, theirs, result):
            columns[ours.name] = found

    status, deleted_at = columns.get("status"), theirs.columns.get("deleted_at")
    if table.name == "datasets" and status and deleted_at and "status" not in given:
        deleted = result.mapping.spellings("datasets", "status", "deleted")[:1]
        place = theirs.schema, theirs.name
        if deleted_at.base in TIMES and any(objections(session, place, status.name, deleted)):
            columns["status"] = deleted_at
    return columns


def _find_column(table: Table, ours: Column, theirs: LiveTable, result: Fit) -> LiveColumn | None:
    key, given = f"tables.{table.name}.columns.{ours.name}", result.mapping.of(table.name).columns
    name = given.get(ours.name, ours.name)
    found = theirs.columns.get(name or "")
    if found and accepts(table, ours, found):
        if ours.type == "uuid" and found.base != "uuid" and ours.name != "warehouse_id":
            says = _("It is text: each value must be a UUID, and look-ups by it use no index.")
            result.warnings.append(Note(key, says))
        return found
    if found:
        says = _("{table}.{column} is {type}, and Carbon needs {needed}. {fix}")
        fix = _("Name another column") + (_(", or say false.") if ours.derived else ".")
        says = says.format(table=theirs, column=name, type=found.type, needed=ours.type, fix=fix)
    elif ours.derived is None and not name:
        says = _("Carbon cannot do without it. Name a column of {table} that is {type}.")
        says = says.format(table=theirs, type=ours.type)
    elif name and (ours.derived is None or ours.name in given):
        says = _("{table} has no column {column}. {fix}")
        says = says.format(table=theirs, column=name, fix=instead(name, theirs.columns))
    else:
        if not ours.extra:
            result.missing.append(Note(key, ours.cost))
        return None
    result.problems.append(Note(key, says))
    return None


def access_problems(match: Match, mode: Mode) -> Iterator[Note]:
    key, needed = f"tables.{match.ours.name}", privileges(match.ours, mode)
    if lacking := [each for each in needed if each not in match.access.held]:
        says = _("Grant this role {privileges} on {table}, and USAGE on its schema.")
        yield Note(key, says.format(privileges=", ".join(lacking), table=match.theirs))
    if set(needed) & set(match.access.limited):
        yield _hiding(key, match.theirs)


def hidden_rows(session: Session, mapping: Mapping) -> list[Note]:
    """Lists the tables in which row security has hidden rows since the attach."""
    database, hidden = introspection.describe(session), []
    for name in TABLES:
        theirs = database.get(mapping.place(name))
        is_read = name != EVENTS and mapping.of(name).name is not None
        if theirs and is_read and "SELECT" in theirs.access(session).limited:
            hidden.append(_hiding(f"tables.{name}", theirs))
    return hidden


def _hiding(key: str, theirs: LiveTable) -> Note:
    says = _(
        "Row security hides rows of {table} from this role. Run the SQL that `carbon estate "
        "check` prints, which gives it a policy."
    ).format(table=theirs)
    return Note(key, says)


def privileges(table: Table, mode: Mode) -> tuple[str, ...]:
    if mode == Mode.GOVERN:
        return table.privileges
    return () if table.name == EVENTS else ("SELECT",)


def _check_values(session: Session, match: Match, result: Fit) -> None:
    table, place = match.ours.name, (match.theirs.schema, match.theirs.name)
    for name, theirs in match.columns.items():
        values = match.ours[name].values
        if not values or theirs.base in TIMES:
            continue
        spellings = {ours: result.mapping.spellings(table, name, ours) for ours in values}
        if name != "storage_backend":
            written = {each[0] for ours, each in spellings.items() if ours not in NEVER_WRITTEN}
            refusing = objections(session, place, theirs.name, sorted(written), alone=True)
            result.objections += refusing
        if match.ours[name].extra or table == "project_files":
            continue
        known = {each for theirs in spellings.values() for each in theirs}
        seen = set(match.theirs.sample(session, theirs.name, 20))
        if not (strange := ", ".join(map(repr, sorted(seen - known)))):
            continue
        key = f"tables.{table}.values.{name}"
        if "committed" in values and seen.isdisjoint(spellings["committed"]):
            # No seal would count, so every native would be read as an empty PostgreSQL dataset.
            says = _(
                "No transaction counts as committed, and {table}.{column} holds {found}. Map the "
                "one that means committed."
            ).format(table=match.theirs, column=theirs.name, found=strange)
            result.problems.append(Note(key, says))
        else:
            says = _("Carbon takes {found} for none of {values}. Map any that means one of these.")
            result.warnings.append(Note(key, says.format(found=strange, values=", ".join(values))))


def _check_inserts(match: Match, result: Fit) -> None:
    key, fill = f"tables.{match.ours.name}.fill", result.mapping.of(match.ours.name).fill
    mapped = {theirs.name for name, theirs in match.columns.items() if not match.ours[name].extra}
    others = {name: each for name, each in match.theirs.columns.items() if name not in mapped}
    for name in fill.keys() - others.keys():
        says = _("{table} has no unmapped column {column}. {fix}")
        says = says.format(table=match.theirs, column=name, fix=instead(name, others))
        result.problems.append(Note(f"{key}.{name}", says))
    is_unwarned = result.mapping.created_by is None and NO_USER not in result.warnings
    for name, column in others.items():
        if not column.not_null or column.has_default or name in fill:
            continue
        if column not in match.columns.values():
            result.unfilled.append(Note(f"{key}.{name}", UNFILLED))
        elif column == match.columns.get("created_by") and is_unwarned:
            result.warnings.append(NO_USER)


def _check_flags(match: Match, result: Fit) -> None:
    if match.ours.name not in FLAGS:
        return
    port, dataset = match.columns.get("port"), match.columns.get("dataset_id")
    if port and port.not_null and result.mapping.any_port is None:
        says = _(
            "{table}.{port} is never null, so a flag for every port is written as {any_port}. If "
            "the application has another word for that, set any_port."
        ).format(table=match.theirs, port=port.name, any_port=ANY_PORT)
        result.warnings.append(Note("any_port", says))
    if dataset and dataset.not_null:
        allow = f"ALTER TABLE {match.theirs.sql} ALTER {identifier(dataset.name)} DROP NOT NULL;"
        says = _("it is never null, so no flag can be for every dataset")
        result.objections.append(Objection(f"{match.theirs}.{dataset.name}", says, allow))


def _check_positions(session: Session, rows: Match, result: Fit) -> None:
    """Checks that no two rows share a position, since rows are deleted by it."""
    if (position := rows.columns.get("position")) is None or position.is_serial:
        return
    key = [rows.columns["dataset_id"].name, position.name]
    if position.not_null and rows.theirs.is_unique(session, key):
        return
    dataset, place = identifier(rows.columns["dataset_id"].name), identifier(position.name)
    repeats = f"GROUP BY {dataset}, {place} HAVING count(*) > 1 OR {place} IS NULL LIMIT 1"
    if session.execute(f"SELECT FROM {rows.theirs.sql} {repeats}").rowcount:
        says = _("{column} is null or repeats within a dataset. Say false.")
        says = says.format(column=position.name)
        result.problems.append(Note(f"tables.{ROWS}.columns.position", says))
