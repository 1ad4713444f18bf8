"""What an engine is given and what it gives back. Engines are found by entry point."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Protocol

import pyarrow as pa

from governance.door.handle import Handle
from governance.door.reads import Files, Stream
from governance.refusals import EngineUnavailable, Invalid
from storage.tables.shape import Shape

GROUP = "carbon.engines"
DEFAULT = "duckdb"
# Field metadata for a column of integers that came as decimal(38,0) only to be safe from overflow.
WHOLE = {b"carbon.whole": b""}


@dataclass
class Source:
    """A table that the SQL calls `schema.name`. Reading it is the only way to rows."""

    schema: str
    name: str
    # The columns that the query can need, and a filter that every row that it needs passes.
    shape: Shape
    where: str | None
    handle: Handle
    served_from: str | None = None
    warning: str | None = None

    def stream(self) -> Stream:
        stream = self.handle.stream(columns=self.shape.names, where=self.where)
        self.served_from, self.warning = stream.served_from, stream.warning
        return stream

    def files(self, kept: ExitStack, pulse: Callable[[], None]) -> Files:
        files = self.handle.files(kept, columns=self.shape.names, where=self.where, pulse=pulse)
        self.served_from, self.warning = files.served_from, files.warning
        return files


@dataclass(frozen=True)
class Task:
    # One query in DuckDB's dialect, with views expanded. It is a user's text: trust none of it.
    sql: str
    sources: list[Source]
    seconds: float
    memory_bytes: int
    # Call it a few times a second, on the calling thread. It raises when the query must stop.
    pulse: Callable[[], None]


class Engine(Protocol):
    def run(self, task: Task) -> AbstractContextManager[pa.RecordBatchReader]:
        """Leaving the context ends the work, however many rows were read.

        Raises QueryFailed for a fault in the SQL, and EngineUnable where another engine may do.
        """


@cache
def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in sorted(entry_points(group=GROUP))}


def check_engine(name: str, field: str = "engine") -> None:
    if name not in installed():
        raise Invalid(
            f"There is no such engine. Use one of: {', '.join(installed())}.", field=field
        )


def open_engine(name: str) -> Engine:
    try:
        engine: Engine = installed()[name].load()()
    except (KeyError, ImportError) as error:
        raise EngineUnavailable(
            f"The engine {name} is not installed here. Install its package, or name another."
        ) from error
    return engine
