"""Brings all that Carbon recorded as an observer into the database that it will govern."""

from governance.estate.attach.live import Session
from governance.estate.quoting import identifier
from governance.refusals import Conflict

_TABLES = """
    SELECT c.relname, array_agg(a.attname::text ORDER BY a.attname)
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE c.relnamespace = to_regnamespace('carbon') AND c.relkind = 'r'
      AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
    GROUP BY 1
"""
_SEQUENCES = """
    SELECT format('carbon.%I', sequencename), last_value FROM pg_sequences
    WHERE schemaname = 'carbon' AND last_value IS NOT NULL
"""
_MIGRATIONS = "SELECT app, name FROM carbon.django_migrations"


def bring(source: Session, target: Session) -> None:
    """Call it in the transaction that made the target's tables, which hold no history yet."""
    tables, wanted = dict(source.execute(_TABLES)), dict(target.execute(_TABLES))
    if tables.pop("estate_attachment", None) is None:
        raise Conflict("The database in --history is not that of an attached Carbon.")
    if set(source.execute(_MIGRATIONS)) != set(target.execute(_MIGRATIONS)):
        raise Conflict("The observer is of another version. Run `carbon migrate` on it first.")
    for name in tables.keys() & wanted.keys():
        table, columns = identifier("carbon", name), ", ".join(map(identifier, tables[name]))
        if target.execute(f"SELECT FROM {table} LIMIT 1").rowcount:  # What migrating put there.
            target.execute(f"DELETE FROM {table}")
        with (
            source.cursor().copy(f"COPY {table} ({columns}) TO STDOUT") as rows,
            target.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy,
        ):
            for block in rows:
                copy.write(block)
    for sequence, value in source.execute(_SEQUENCES):
        target.execute("SELECT setval(to_regclass(%s), %s)", [sequence, value])
