"""Builds the trigger through which a write to one of Carbon's views reaches the owner's table.

Its statements name only the columns that have something to say, so that the owner's defaults
and `UPDATE OF` triggers act as they do for the application.
"""

from collections.abc import Iterator

from governance.estate.attach.expected import EVENTS, EXTENSIONS, ROWS, TRANSACTIONS
from governance.estate.attach.fit import Fit
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.translation import FIGURES, OWN, SHAPE, ColumnTranslation
from governance.estate.attachment import USER_MISSING, USER_UNKNOWN, WRITE_FUNCTION
from governance.estate.raw_sql import identifier, literal

# How each table's new row finds its `governance_birth`, which the gate inserts first.
_BIRTHS = {
    "datasets": "dataset_id = NEW.id",
    "project_files": "satellite_id = NEW.id",
    TRANSACTIONS: "dataset_id = NEW.dataset_id AND NEW.metadata ->> 'operation' = 'birth'",
}
_PENDING = "(SELECT {} FROM carbon.governance_pendingtable WHERE dataset_id = NEW.id LIMIT 1)"
_LOCATIONS = {
    "iceberg_namespace": _PENDING.format("array_to_string(namespace, '.')"),
    "iceberg_table": _PENDING.format("name"),
}
_OPERATION = """CASE
    WHEN NEW.metadata ->> 'operation' IN ('append', 'delete') THEN NEW.metadata ->> 'operation'
    WHEN NEW.metadata ->> 'operation' IN ('birth', 'replace', 'demote') THEN 'replace'
    ELSE 'update' END"""
_COLUMN_COUNT = "jsonb_array_length(NEW.schema -> 'columns')"


def _before_insert(translation: ColumnTranslation, *, has_carbon: bool) -> str:
    """Fills the application's extra columns. A check has none of Carbon's tables to read."""
    match, lines = translation.match, []
    for name in match.columns:
        if match.ours[name].extra and (sources := list(_sources(translation, name, has_carbon))):
            lines.append(f"NEW.{name} := coalesce(NEW.{name}, {', '.join(sources)});")
    return "\n".join(lines)


def _sources(translation: ColumnTranslation, name: str, has_carbon: bool) -> Iterator[str]:
    """Yields SQL for each source of the column's value, in order of preference."""
    table, mapping = translation.table, translation.mapping
    fill = mapping.of(table).fill.get(translation.match.columns[name].name)
    if has_carbon and name in ("created_by", "description") and table in _BIRTHS:
        yield f"(SELECT nullif({name}, '') FROM carbon.governance_birth WHERE {_BIRTHS[table]})"
    if has_carbon and name in _LOCATIONS:
        yield _LOCATIONS[name]
    if name == "operation":
        yield _OPERATION
    if name == "column_count":
        yield _COLUMN_COUNT
    if fill is not None:
        yield f"{literal(str(fill))}::{translation.match.ours[name].type}"
    if name == "created_by" and mapping.created_by is not None:
        yield literal(str(mapping.created_by))


def _explaining_user(translation: ColumnTranslation, insert: str) -> str:
    """Wraps the insert, to raise a distinct error where it fails on the application's user."""
    column = translation.match.columns.get("created_by")
    if column is None or translation.table == ROWS:  # A subtransaction for each row is too slow.
        return insert
    table = literal(str(translation.match.theirs))
    unknown = f"RAISE SQLSTATE '{USER_UNKNOWN}' USING MESSAGE = 'no such user', TABLE = {table};"
    keys = ", ".join(map(literal, column.foreign_keys))
    return f"""
        BEGIN
            PERFORM NEW.created_by::{column.type};
        EXCEPTION WHEN data_exception THEN {unknown}
        END;
        DECLARE
            carbon_column text;
            carbon_constraint text;
        BEGIN
            {insert}
        EXCEPTION WHEN not_null_violation OR foreign_key_violation THEN
            GET STACKED DIAGNOSTICS carbon_column = COLUMN_NAME,
                carbon_constraint = CONSTRAINT_NAME;
            IF carbon_column = {literal(column.name)} AND NEW.created_by IS NULL THEN
                RAISE SQLSTATE '{USER_MISSING}' USING MESSAGE = 'no user', TABLE = {table};
            ELSIF carbon_constraint = ANY (ARRAY[{keys}]::text[]) THEN {unknown}
            END IF;
            RAISE;
        END;
    """


def _before_update(translation: ColumnTranslation, fit: Fit) -> str:
    """Keeps a dataset's count of columns true, and its satellite as deleted as it is."""
    if translation.table != "datasets":
        return ""
    lines = [
        f"IF NEW.schema IS DISTINCT FROM OLD.schema THEN NEW.column_count := {_COLUMN_COUNT};"
        " END IF;"
    ]
    if (files := fit.matches.get("project_files")) and "deleted_at" in files.columns:
        lines.append(
            "IF (NEW.status = 'deleted') <> (OLD.status = 'deleted') THEN"
            f" UPDATE {translation.home}project_files"
            " SET deleted_at = CASE WHEN NEW.status = 'deleted' THEN now() END"
            " WHERE id = NEW.file_id; END IF;"
        )
    return "\n".join(lines)


_BODY = """
#variable_conflict use_column
DECLARE
    carbon_id uuid;
    carbon_stored jsonb;
    carbon_changes text;
    carbon_count bigint;
BEGIN
    IF TG_OP = 'DELETE' THEN
        DELETE FROM {table} t WHERE {old_row};
        IF NOT FOUND THEN RETURN NULL; END IF;
        DELETE FROM {home}estate_kept WHERE relation = {relation} AND id = OLD.id;
        RETURN OLD;
    ELSIF TG_OP = 'INSERT' THEN
        {before_insert}
        {insert}
        IF carbon_id IS NULL THEN
            RAISE 'a trigger on % discarded the row', {relation};
        END IF;
    ELSE
        {before_update}
        {update}
    END IF;
    {keep}
    {read_back}
    RETURN NEW;
END
"""


def write_trigger(translation: ColumnTranslation, fit: Fit) -> str:
    name, mapping, home = translation.table, translation.mapping, translation.home
    read_back = f"SELECT * INTO NEW FROM {home}{name} WHERE id = carbon_id;"
    body = _BODY.format(
        table=translation.match.theirs.sql,
        relation=literal(name),
        old_row=_same_row(translation, "OLD"),
        home=home,
        before_insert=_before_insert(translation, has_carbon=home == OWN),
        insert=_explaining_user(translation, _insert(translation)),
        before_update=_before_update(translation, fit),
        update=_update(translation),
        keep=_keep(translation),
        read_back="" if name == ROWS else read_back,
    )
    events = "INSERT" if name == EVENTS else "INSERT OR UPDATE OR DELETE"
    return f"""
        CREATE OR REPLACE FUNCTION {home}{WRITE_FUNCTION}{name}() RETURNS trigger LANGUAGE plpgsql
        SET search_path = {search_path(mapping, name)} AS {literal(body)};
        CREATE TRIGGER write INSTEAD OF {events} ON {home}{name}
        FOR EACH ROW EXECUTE FUNCTION {home}{WRITE_FUNCTION}{name}();
    """


def search_path(mapping: Mapping, table: str) -> str:
    """Returns the path for the owner's triggers, which on Carbon's would find the views."""
    usual = [mapping.place(table)[0], mapping.schema_name, "public", EXTENSIONS]
    return ", ".join(map(identifier, dict.fromkeys(mapping.search_path or usual)))


def _insert(translation: ColumnTranslation) -> str:
    match, columns = translation.match, _writable(translation)
    mapped = {theirs.name for theirs in match.columns.values()}
    given = translation.mapping.of(translation.table).fill
    fill = {name: value for name, value in given.items() if name not in mapped}
    targets = [identifier(match.columns[name].name) for name in columns]
    # An explicit position is a row that comes back from quarantine.
    start = (
        f"INSERT INTO {match.theirs.sql} AS t ({', '.join([*targets, *map(identifier, fill)])})"
        " OVERRIDING SYSTEM VALUE VALUES ("
    )
    end = "".join(f", {literal(str(value))}" for value in fill.values())
    end += f") {_returning(translation)}"
    defaulted = [name for name in columns if _has_default(translation, name)]
    values = {name: literal(_value(translation, name, "($1)")) for name in columns}
    for name in defaulted:
        is_unsaid = f"NEW.{identifier(name)} IS NULL"
        values[name] = f"CASE WHEN {is_unsaid} THEN 'DEFAULT' ELSE {values[name]} END"
    general = (
        f"EXECUTE {literal(start)} || concat_ws(', ', {', '.join(values.values())})"
        f" || {literal(end)} INTO carbon_id, carbon_stored USING NEW;"
    )
    if translation.table != ROWS:
        return general
    # Appended rows come by the million, so their statement is planned once.
    unsaid = {"id", "position", "created_by"} & set(defaulted)
    usual = ("DEFAULT" if name in unsaid else _value(translation, name, "NEW") for name in columns)
    nulls = (f"NEW.{name} IS NULL" for name in sorted({"id", "position", *unsaid}))
    return f"""
        IF {" AND ".join(nulls)} THEN
            {start}{", ".join(usual)}{end} INTO carbon_id, carbon_stored;
        ELSE {general} END IF;
    """


def _value(translation: ColumnTranslation, name: str, row: str) -> str:
    match, value = translation.match, f"{row}.{identifier(name)}"
    if name == "position":
        place = f"t.{identifier(match.columns[name].name)}"
        dataset = translation.stored("dataset_id")
        rows = f"FROM {match.theirs.sql} t WHERE {dataset} = {row}.dataset_id"
        # A row that returns from quarantine may find that the application has reused its number.
        is_free = f"{value} IS NOT NULL AND NOT EXISTS (SELECT {rows} AND {place} = {value})"
        following = f"(SELECT coalesce(max({place}) + 1, 0) {rows})"
        if not match.columns[name].is_serial:
            value = f"CASE WHEN {is_free} THEN {value} ELSE {following} END"
    elif default := match.ours[name].default:
        value = f"coalesce({value}, {default})"
    return translation.inserted(name, value)


def _update(translation: ColumnTranslation) -> str:
    changes = []
    for name in _writable(translation):
        ours, theirs = identifier(name), identifier(translation.match.columns[name].name)
        value = translation.updated(name, f"($2).{ours}", f"($1).{ours}")
        if name in FIGURES and translation.match.columns[name].not_null:
            value = f"coalesce({value}, t.{theirs})"  # It cannot say unknown, so it stays.
        change = f"{theirs} = {value}"
        changes.append(f"CASE WHEN {_changed(name)} THEN {literal(change)} END")
    start = f"UPDATE {translation.match.theirs.sql} t SET "
    end = f" WHERE {_same_row(translation, '($2)')} {_returning(translation)}"
    return f"""
        carbon_id := OLD.id;
        carbon_changes := concat_ws(', ', {", ".join(changes)});
        IF carbon_changes <> '' THEN
            EXECUTE {literal(start)} || carbon_changes || {literal(end)}
            INTO carbon_id, carbon_stored USING NEW, OLD;
            GET DIAGNOSTICS carbon_count = ROW_COUNT;
            IF carbon_count = 0 THEN RETURN NULL; END IF;
        END IF;
    """


def _keep(translation: ColumnTranslation) -> str:
    """Stores the changed values that the owner has no column for. On an insert, OLD is null."""
    facts = {name: f"{literal(name)}, NEW.{identifier(name)}" for name in translation.kept}
    if _has_shape(translation):
        facts["schema"] = "'written', carbon_stored, 'meant', NEW.schema"
    return "\n".join(
        f"IF {_changed(name)} THEN PERFORM {translation.home}estate_keep("
        f"{literal(translation.table)}, carbon_id, jsonb_build_object({pairs})); END IF;"
        for name, pairs in facts.items()
    )


def _writable(translation: ColumnTranslation) -> list[str]:
    """Lists the columns to write. Where two of Carbon's read one of theirs, the later wins."""
    columns = translation.match.columns.items()
    return list({theirs.name: name for name, theirs in columns if not theirs.generated}.values())


def _has_default(translation: ColumnTranslation, name: str) -> bool:
    """Whether the owner's default stands in for a null."""
    theirs = translation.match.columns[name]
    if name == "position":
        return theirs.is_serial
    return theirs.has_default and name not in translation.match.ours.natural_key


def _changed(name: str) -> str:
    return f"NEW.{identifier(name)} IS DISTINCT FROM OLD.{identifier(name)}"


def _has_shape(translation: ColumnTranslation) -> bool:
    return translation.table == SHAPE[0] and SHAPE[1] in translation.match.columns


def _returning(translation: ColumnTranslation) -> str:
    shape = translation.stored(SHAPE[1]) if _has_shape(translation) else "NULL::jsonb"
    return f"RETURNING {translation.read('id')}, {shape}"


def _same_row(translation: ColumnTranslation, row: str) -> str:
    if "id" in translation.match.columns:
        return f"{translation.stored('id')} = {row}.id"
    return " AND ".join(
        f"{translation.read(name)} IS NOT DISTINCT FROM {row}.{identifier(name)}"
        for name in translation.match.ours.natural_key
    )
