"""Carbon's place in a database, and whether another application is there already."""

from django.db import connection

from governance.estate.attach.expected import TABLES
from governance.estate.attach.live import Session
from governance.estate.attach.mapping import Mapping
from governance.estate.attachment import current_mode
from governance.estate.quoting import identifier
from governance.refusals import Conflict

# Outside `public`, only the names that no unrelated application would have.
_STRANGERS = """
    SELECT format('%%I.%%I', schemaname, tablename) FROM pg_tables
    WHERE tablename = ANY (%s)
      AND (schemaname = 'public' OR tablename ~ 'dataset_|iceberg|lakehouse')
      AND NOT EXISTS (
        SELECT FROM pg_tables WHERE schemaname = 'carbon'
          AND tablename IN ('governance_installation', 'estate_attachment')
      )
    ORDER BY 1
"""


def refuse_strangers() -> None:
    """Migrating would create the estate's tables, so a database that has some must be attached."""
    with connection.cursor() as cursor:
        cursor.execute(_STRANGERS, [list(TABLES)])
        if tables := [name for (name,) in cursor.fetchall()]:
            raise Conflict(
                f"This database has estate tables that Carbon did not make ({', '.join(tables)}), "
                "so nothing was changed. Start with `carbon estate check`, then attach."
            )


def make_schema(own: Session) -> None:
    """IF NOT EXISTS would still need the right to create one, which a governing role lacks."""
    if not own.execute("SELECT FROM pg_namespace WHERE nspname = 'carbon'").rowcount:
        own.execute("CREATE SCHEMA carbon")


def real_table(name: str) -> str:
    """The table behind a model, for SQL that an owner runs."""
    if current_mode() is None:
        return name
    if f"kept_{name}" in connection.introspection.table_names():
        return f"carbon.kept_{name}"
    return identifier(*Mapping.attached().place(name))


def has_every_view() -> bool:
    """Where one has been dropped, the search path would lead to the owner's table unmapped."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT viewname FROM pg_views WHERE schemaname = 'carbon'")
        return {name for (name,) in cursor.fetchall()} >= TABLES.keys()
