"""The trigger through which a write to one of Carbon's views reaches the owner's table.

Its statements name only the columns that have something to say, so that the owner's defaults
and `UPDATE OF` triggers act as they do for the application.
"""

from governance.estate.attach.expected import EVENTS, ROWS
from governance.estate.attach.translation import SHAPE, Translation
from governance.estate.attachment import WRITE_FUNCTION
from governance.estate.quoting import identifier, literal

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
        DELETE FROM carbon.estate_kept WHERE relation = {relation} AND id = OLD.id;
        RETURN OLD;
    ELSIF TG_OP = 'INSERT' THEN
        {insert}
        IF carbon_id IS NULL THEN
            RAISE 'a trigger on % discarded the row', {relation};
        END IF;
    ELSE
        {update}
    END IF;
    {keep}
    {read_back}
    RETURN NEW;
END
"""


def write_trigger(translation: Translation) -> str:
    name, mapping = translation.table, translation.mapping
    read_back = f"SELECT * INTO NEW FROM carbon.{name} WHERE id = carbon_id;"
    body = _BODY.format(
        table=translation.match.theirs.sql,
        relation=literal(name),
        old_row=_same_row(translation, "OLD"),
        insert=_insert(translation),
        update=_update(translation),
        keep=_keep(translation),
        read_back="" if name == ROWS else read_back,
    )
    # On Carbon's own path, the owner's triggers would find the views in place of their tables.
    path = mapping.search_path or [translation.match.theirs.schema, mapping.schema_name, "public"]
    events = "INSERT" if name == EVENTS else "INSERT OR UPDATE OR DELETE"
    return f"""
        CREATE OR REPLACE FUNCTION carbon.{WRITE_FUNCTION}{name}() RETURNS trigger LANGUAGE plpgsql
        SET search_path = {", ".join(map(identifier, dict.fromkeys(path)))} AS {literal(body)};
        CREATE TRIGGER write INSTEAD OF {events} ON carbon.{name}
        FOR EACH ROW EXECUTE FUNCTION carbon.{WRITE_FUNCTION}{name}();
    """


def _insert(translation: Translation) -> str:
    match, fill = translation.match, translation.mapping.of(translation.table).fill
    columns = _writable(translation)
    targets = [identifier(match.columns[name].name) for name in columns]
    # An explicit position is a row that comes back from quarantine.
    start = (
        f"INSERT INTO {match.theirs.sql} AS t ({', '.join([*targets, *map(identifier, fill)])})"
        " OVERRIDING SYSTEM VALUE VALUES ("
    )
    end = "".join(f", {literal(str(value))}" for value in fill.values())
    end += f") {_returning(translation)}"
    defaulted = [name for name in columns if match.columns[name].has_default]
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
    unsaid = {"id", "position"} & set(defaulted)
    usual = ("DEFAULT" if name in unsaid else _value(translation, name, "NEW") for name in columns)
    return f"""
        IF NEW.id IS NULL AND NEW.position IS NULL THEN
            {start}{", ".join(usual)}{end} INTO carbon_id, carbon_stored;
        ELSE {general} END IF;
    """


def _value(translation: Translation, name: str, row: str) -> str:
    match, value = translation.match, f"{row}.{identifier(name)}"
    if name == "position":
        dataset = translation.stored("dataset_id")
        last = f"max(t.{identifier(match.columns[name].name)})"
        following = (
            f"SELECT {last} + 1 FROM {match.theirs.sql} t WHERE {dataset} = {row}.dataset_id"
        )
        value = f"coalesce({value}, ({following}), 0)"
    elif default := match.ours[name].default:
        value = f"coalesce({value}, {default})"
    return translation.inserted(name, value)


def _update(translation: Translation) -> str:
    changes = []
    for name in _writable(translation):
        ours, theirs = identifier(name), identifier(translation.match.columns[name].name)
        change = f"{theirs} = {translation.updated(name, f'($2).{ours}', f'($1).{ours}')}"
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


def _keep(translation: Translation) -> str:
    """On an insert OLD is null, so whatever was given counts as changed."""
    facts = {name: f"{literal(name)}, NEW.{identifier(name)}" for name in translation.kept}
    if _has_shape(translation):
        facts["schema"] = "'written', carbon_stored, 'meant', NEW.schema"
    return "\n".join(
        f"IF {_changed(name)} THEN PERFORM carbon.estate_keep("
        f"{literal(translation.table)}, carbon_id, jsonb_build_object({pairs})); END IF;"
        for name, pairs in facts.items()
    )


def _writable(translation: Translation) -> list[str]:
    """Where two of Carbon's columns read one of theirs, the later is written."""
    columns = translation.match.columns.items()
    return list({theirs.name: name for name, theirs in columns if not theirs.generated}.values())


def _changed(name: str) -> str:
    return f"NEW.{identifier(name)} IS DISTINCT FROM OLD.{identifier(name)}"


def _has_shape(translation: Translation) -> bool:
    return translation.table == SHAPE[0] and SHAPE[1] in translation.match.columns


def _returning(translation: Translation) -> str:
    shape = translation.stored(SHAPE[1]) if _has_shape(translation) else "NULL::jsonb"
    return f"RETURNING {translation.read('id')}, {shape}"


def _same_row(translation: Translation, row: str) -> str:
    if "id" in translation.match.columns:
        return f"{translation.stored('id')} = {row}.id"
    return " AND ".join(
        f"{translation.stored(name)} IS NOT DISTINCT FROM {row}.{identifier(name)}"
        for name in translation.match.ours.natural_key
    )
