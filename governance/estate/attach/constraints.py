"""Asks the live database's constraints, not the models, whether a value would be accepted."""

from collections.abc import Iterator
from dataclasses import dataclass

import psycopg

from governance.estate.attach.introspection import Session
from governance.estate.attach.mapping import Mapping
from governance.estate.raw_sql import identifier, literal
from governance.models import Substrate
from storage.messages import _

_COLUMN = """
    SELECT c.oid, a.attnum, a.atttypid,
           CASE WHEN a.atttypid = 'varchar'::regtype AND a.atttypmod > 0 THEN a.atttypmod - 4 END
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE n.nspname = %s AND c.relname = %s AND a.attname = %s
"""
# A domain, and all that it is built on.
_TYPES = """
    WITH RECURSIVE types AS (
        SELECT * FROM pg_type WHERE oid = %s
        UNION ALL SELECT base.* FROM pg_type base JOIN types ON base.oid = types.typbasetype
    )
    SELECT format_type(t.oid, NULL), t.typtype,
           ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid),
           c.conname, pg_get_expr(c.conbin, 0)
    FROM types t LEFT JOIN pg_constraint c ON c.contypid = t.oid AND c.contype = 'c'
"""
# With each other column that the check reads, as null.
_CHECKS = """
    SELECT c.conname, pg_get_expr(c.conbin, c.conrelid), ARRAY(
        SELECT format('NULL::%%s AS %%I', coalesce(nullif(t.typbasetype, 0), t.oid)::regtype,
                      attname)
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE attrelid = c.conrelid AND attnum = ANY (c.conkey) AND attnum <> %(column)s
    )
    FROM pg_constraint c
    WHERE c.conrelid = %(table)s AND c.contype = 'c' AND %(column)s = ANY (c.conkey) ORDER BY 1
"""
_LOOKUPS = """
    SELECT c.conname, c.confrelid::regclass::text, quote_ident(a.attname)
    FROM pg_constraint c JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.confrelid, c.confkey[1])
    WHERE c.conrelid = %(table)s AND c.contype = 'f' AND c.conkey = ARRAY[%(column)s]::int2[]
"""


@dataclass(frozen=True)
class Objection:
    name: str
    says: str
    # For the owner to read and run.
    remedy: str

    def __str__(self) -> str:
        return self.name + ": " + self.says


def objections_to_iceberg(session: Session, mapping: Mapping, *others: str) -> list[Objection]:
    """Lists what would refuse `iceberg`, or one of these others, as a dataset's substrate."""
    backends = Substrate.ICEBERG, *others
    column = mapping.of("datasets").columns.get("storage_backend") or "storage_backend"
    values = [mapping.spellings("datasets", "storage_backend", each)[0] for each in backends]
    return list(objections(session, mapping.place("datasets"), column, values))


def objections(
    session: Session, place: tuple[str, str], column: str, values: list[str], *, alone: bool = False
) -> Iterator[Objection]:
    """Yields each constraint or type that would refuse one of the values there. Writes nothing.

    `alone` leaves out the checks that read other columns too.
    """
    [(table_id, number, type_id, longest)] = session.execute(_COLUMN, [*place, column])
    table, name, wanted = identifier(*place), identifier(column), list(map(literal, values))
    if longest and max(map(len, values)) > longest:
        widen = f"ALTER TABLE {table} ALTER COLUMN {name} TYPE text;"
        says = _("it holds at most {limit} characters")
        yield Objection(column, says.format(limit=longest), widen)

    types = session.execute(_TYPES, [type_id]).fetchall()
    base, __, labels, *__ = next(each for each in types if each[1] != "d")
    if labels and (absent := [value for value in values if value not in labels]):
        add = "\n".join(f"ALTER TYPE {base} ADD VALUE {literal(value)};" for value in absent)
        says = _("the enum has no value {values}")
        yield Objection(base, says.format(values=", ".join(absent)), add)
        return  # Until it has, no check can be asked about the value.

    def refused(check: str, subject: str, *others: str) -> str:
        """The terms that would widen the check."""
        return "".join(
            f" OR {subject} = {value}"
            for value in wanted
            if _holds(session, f"({check}) IS FALSE", f"{value}::{base} AS {subject}", *others)
        )

    for domain, __, __, constraint, check in types:
        if check and (more := refused(check, "VALUE")):
            alter, named = f"ALTER DOMAIN {domain}", identifier(constraint)
            drop = f"{alter} DROP CONSTRAINT {named};"
            widen = f"{drop}\n{alter} ADD CONSTRAINT {named} CHECK ({check}{more});"
            says = _("CHECK {check} of the domain {domain}")
            yield Objection(constraint, says.format(check=check, domain=domain), widen)

    ids = {"table": table_id, "column": number}
    for constraint, check, others in session.execute(_CHECKS, ids).fetchall():
        if not (alone and others) and (more := refused(check, name, *others)):
            named = identifier(constraint)
            drop = f"ALTER TABLE {table} DROP CONSTRAINT {named}"
            widen = f"{drop},\n    ADD CONSTRAINT {named} CHECK ({check}{more});"
            yield Objection(constraint, f"CHECK {check}", widen)
    for constraint, lookup, key in session.execute(_LOOKUPS, ids).fetchall():
        for value, quoted in zip(values, wanted, strict=True):
            if _holds(session, f"NOT EXISTS (SELECT FROM {lookup} WHERE {key}::text = {quoted})"):
                add = f"INSERT INTO {lookup} ({key}) VALUES ({quoted});"
                says = _("this role finds no {value} in {table}")
                yield Objection(constraint, says.format(value=value, table=lookup), add)


def _holds(session: Session, objection: str, *columns: str) -> bool:
    """Evaluates the objection on a candidate row. One that cannot be tried stands."""
    query = f"SELECT {objection} FROM (SELECT {', '.join(columns)}) AS candidate"
    try:
        with session.transaction():
            [(held,)] = session.execute(query)
    except (psycopg.DataError, psycopg.ProgrammingError, psycopg.InternalError):
        return True
    return bool(held)
