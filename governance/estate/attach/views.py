"""Views under the names that Carbon's models use, first on the search path."""

from collections.abc import Iterator
from pathlib import Path

from governance.estate import event_guard
from governance.estate.attach.expected import EVENTS, TABLES, Table
from governance.estate.attach.fit import Fit
from governance.estate.attach.remote import REMOTE
from governance.estate.attach.translation import Translation
from governance.estate.attach.writes import write_trigger
from governance.estate.attachment import Mode
from governance.estate.quoting import identifier

DROP = f"DROP VIEW IF EXISTS {', '.join(f'carbon.{name}' for name in TABLES)}"
FUNCTIONS = Path(__file__).with_name("functions.sql")


def statements(fit: Fit, mode: Mode) -> Iterator[str]:
    for name, table in TABLES.items():
        match = fit.matches.get(name)
        # A read credential needs its event, so an observer writes events on its own side.
        own_events = name == EVENTS and mode == Mode.OBSERVE
        sources = []
        if match is None or name == EVENTS:
            yield from _own_table(table)
            sources.append(f"SELECT * FROM carbon.kept_{name}")
        if match and not own_events:
            translation = Translation(match, fit.mapping)
            columns = (f"{translation.read(each)} AS {identifier(each)}" for each in table.names)
            source = f"{REMOTE}.{name}" if mode == Mode.OBSERVE else match.theirs.sql
            sources.append(f"SELECT {', '.join(columns)} FROM {source} t")
        yield f"CREATE VIEW carbon.{name} AS {' UNION ALL '.join(sources)}"
        if mode == Mode.OBSERVE and not own_events:
            yield _refusing(name)
        elif match and not own_events:
            yield write_trigger(translation)


def _own_table(table: Table) -> Iterator[str]:
    name = f"kept_{table.name}"
    columns = [
        f"{identifier(column.name)} {column.type} DEFAULT {column.default or 'NULL'}"
        for column in table.columns
    ]
    yield f"CREATE TABLE IF NOT EXISTS carbon.{name} ({', '.join(columns)}, PRIMARY KEY (id))"
    for column in {"at", "dataset_id", "transaction_id", "workspace_id"} & set(table.names):
        yield f"CREATE INDEX IF NOT EXISTS {name}_{column} ON carbon.{name} ({column})"
    if table.name == EVENTS:
        yield from event_guard.triggers(f"carbon.{name}", "carbon.estate_refuse")


def _refusing(view: str) -> str:
    return (
        f"CREATE OR REPLACE TRIGGER refuse INSTEAD OF INSERT OR UPDATE OR DELETE ON carbon.{view}"
        " FOR EACH ROW EXECUTE FUNCTION carbon.estate_refuse()"
    )
