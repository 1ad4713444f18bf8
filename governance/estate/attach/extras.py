"""PL/pgSQL that fills the application's own columns, of which Carbon's models know nothing."""

from collections.abc import Iterator

from governance.estate.attach.expected import ROWS, TRANSACTIONS
from governance.estate.attach.fit import Fit
from governance.estate.attach.translation import Translation
from governance.estate.attachment import USER_MISSING, USER_UNKNOWN
from governance.estate.quoting import literal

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


def before_insert(translation: Translation, *, has_carbon: bool) -> str:
    """A check's views stand without Carbon's own tables, so its trial writes give each value."""
    match, lines = translation.match, []
    for name in match.columns:
        if match.ours[name].extra and (sources := list(_sources(translation, name, has_carbon))):
            lines.append(f"NEW.{name} := coalesce(NEW.{name}, {', '.join(sources)});")
    return "\n".join(lines)


def _sources(translation: Translation, name: str, has_carbon: bool) -> Iterator[str]:
    """Where the value comes from, in order of preference."""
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


def explaining_user(translation: Translation, insert: str) -> str:
    """The insert, with an error of its own where the application's user is what it fails on."""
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


def before_update(translation: Translation, fit: Fit) -> str:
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
