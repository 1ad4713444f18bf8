"""Makes the views that show the owner's tables under the names that Carbon's models use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.types.json import JsonbLoader

from governance.estate import event_triggers
from governance.estate.attach.expected import EVENTS, TABLES, TRANSACTIONS, Table
from governance.estate.attach.fit import Fit
from governance.estate.attach.introspection import Session
from governance.estate.attach.remote import REMOTE
from governance.estate.attach.translation import OWN, ColumnTranslation
from governance.estate.attach.write_triggers import write_trigger
from governance.estate.attachment import Mode
from governance.estate.raw_sql import identifier

# Prefixed, since the application's triggers look among temporary tables before their own.
TEMPORARY = "pg_temp.carbon_"

DROP = f"DROP VIEW IF EXISTS {', '.join(f'carbon.{name}' for name in TABLES)}"
FUNCTIONS = Path(__file__).with_name("functions.sql")


@dataclass(frozen=True)
class Views:
    """An attached Carbon's views, or the same ones as a check makes them for one transaction."""

    session: Session
    home: str = OWN

    def create(self, fit: Fit, mode: Mode) -> None:
        self.execute(FUNCTIONS.read_text())
        for statement in _statements(fit, mode, self.home):
            self.session.execute(statement)

    def execute(
        self, statement: str, params: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> psycopg.ClientCursor[Any]:
        """Runs a statement that names views as `carbon.datasets`, and has no owner's text in it."""
        cursor = psycopg.ClientCursor(self.session)
        cursor.adapters.register_loader("jsonb", JsonbLoader)  # Django's leaves it as text.
        return cursor.execute(statement.replace(OWN, self.home), params)


def _statements(fit: Fit, mode: Mode, home: str) -> Iterator[str]:
    for name, table in TABLES.items():
        match = fit.matches.get(name)
        # A read credential needs its event, so an observer writes events on its own side.
        own_events = name == EVENTS and mode == Mode.OBSERVE
        sources = []
        if match is None or name == EVENTS:
            yield from _own_table(table, home)
            sources.append(f"SELECT * FROM {home}kept_{name}")
        if match and not own_events:
            translation = ColumnTranslation(match, fit.mapping, home)
            columns = [f"{translation.read(each)} AS {identifier(each)}" for each in table.names]
            if name == TRANSACTIONS:  # Where a seal that the mapping misses can be seen.
                columns.append(f"{translation.stored('metadata')} AS stored_metadata")
            source = f"{REMOTE}.{name}" if mode == Mode.OBSERVE else match.theirs.sql
            sources.append(f"SELECT {', '.join(columns)} FROM {source} t")
        yield f"CREATE VIEW {home}{name} AS {' UNION ALL '.join(sources)}"
        if mode == Mode.OBSERVE and not own_events:
            yield (
                "CREATE OR REPLACE TRIGGER refuse INSTEAD OF INSERT OR UPDATE OR DELETE"
                f" ON {home}{name} FOR EACH ROW EXECUTE FUNCTION {home}estate_refuse()"
            )
        elif match and not own_events:
            yield write_trigger(translation, fit)


def _own_table(table: Table, home: str) -> Iterator[str]:
    name = f"kept_{table.name}"
    columns = [
        f"{identifier(column.name)} {column.type} DEFAULT {column.default or 'NULL'}"
        for column in table.columns
        if not column.extra
    ]
    yield f"CREATE TABLE IF NOT EXISTS {home}{name} ({', '.join(columns)}, PRIMARY KEY (id))"
    for column in {"at", "dataset_id", "transaction_id", "workspace_id"} & set(table.names):
        yield f"CREATE INDEX IF NOT EXISTS {name}_{column} ON {home}{name} ({column})"
    if table.name == EVENTS:
        yield from event_triggers.triggers(f"{home}{name}", f"{home}estate_refuse")
