"""The trigger through which a write to one of Carbon's views reaches the owner's table.

Its statements name only the columns that have something to say, so that the owner's defaults
and `UPDATE OF` triggers act as they do for the application.
"""

from governance.estate.attach import extras
from governance.estate.attach.expected import EVENTS, EXTENSIONS, ROWS
from governance.estate.attach.fit import Fit
from governance.estate.attach.mapping import Mapping
from governance.estate.attach.translation import FIGURES, OWN, SHAPE, Translation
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


def write_trigger(translation: Translation, fit: Fit) -> str:
    name, mapping, home = translation.table, translation.mapping, translation.home
    read_back = f"SELECT * INTO NEW FROM {home}{name} WHERE id = carbon_id;"
    body = _BODY.format(
        table=translation.match.theirs.sql,
        relation=literal(name),
        old_row=_same_row(translation, "OLD"),
        home=home,
        before_insert=extras.before_insert(translation, has_carbon=home == OWN),
        insert=extras.explaining_user(translation, _insert(translation)),
        before_update=extras.before_update(translation, fit),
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
    """On Carbon's own path, the owner's triggers would find the views in place of their tables."""
    usual = [mapping.place(table)[0], mapping.schema_name, "public", EXTENSIONS]
    return ", ".join(map(identifier, dict.fromkeys(mapping.search_path or usual)))


def _insert(translation: Translation) -> str:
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


def _value(translation: Translation, name: str, row: str) -> str:
    match, value = translation.match, f"{row}.{identifier(name)}"
    if name == "position":
        place, dataset = (
            f"t.{identifier(match.columns[name].name)}",
            translation.stored("dataset_id"),
        )
        rows = f"FROM {match.theirs.sql} t WHERE {dataset} = {row}.dataset_id"
        # A row that returns from quarantine may find that the application has reused its number.
        is_free = f"{value} IS NOT NULL AND NOT EXISTS (SELECT {rows} AND {place} = {value})"
        following = f"(SELECT coalesce(max({place}) + 1, 0) {rows})"
        if not match.columns[name].is_serial:
            value = f"CASE WHEN {is_free} THEN {value} ELSE {following} END"
    elif default := match.ours[name].default:
        value = f"coalesce({value}, {default})"
    return translation.inserted(name, value)


def _update(translation: Translation) -> str:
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


def _keep(translation: Translation) -> str:
    """On an insert OLD is null, so whatever was given counts as changed."""
    facts = {name: f"{literal(name)}, NEW.{identifier(name)}" for name in translation.kept}
    if _has_shape(translation):
        facts["schema"] = "'written', carbon_stored, 'meant', NEW.schema"
    return "\n".join(
        f"IF {_changed(name)} THEN PERFORM {translation.home}estate_keep("
        f"{literal(translation.table)}, carbon_id, jsonb_build_object({pairs})); END IF;"
        for name, pairs in facts.items()
    )


def _writable(translation: Translation) -> list[str]:
    """Where two of Carbon's columns read one of theirs, the later is written."""
    columns = translation.match.columns.items()
    return list({theirs.name: name for name, theirs in columns if not theirs.generated}.values())


def _has_default(translation: Translation, name: str) -> bool:
    """Whether the owner's default stands in for a null."""
    theirs = translation.match.columns[name]
    if name == "position":
        return theirs.is_serial
    return theirs.has_default and name not in translation.match.ours.natural_key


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
        f"{translation.read(name)} IS NOT DISTINCT FROM {row}.{identifier(name)}"
        for name in translation.match.ours.natural_key
    )
