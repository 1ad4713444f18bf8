"""Every read is routed afresh, served from one side, and observed."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Self, TypeVar

import pyarrow as pa
from django.db import transaction

from governance.door import observations, sides
from governance.door.page_cursors import Cursor
from governance.door.read_warnings import warning_for
from governance.door.routing import Authority, Route
from governance.door.routing_facts import route_for
from governance.door.sides import Moved, Side
from governance.estate.cursors import LAST
from governance.models import Dataset, Substrate
from governance.refusals import Conflict, Exposed, Invalid, NoRows, NotFound, SubstrateUnavailable
from storage.rows.aggregates import Aggregation
from storage.rows.exports import export
from storage.rows.shape import Shape
from storage.tables.engine_files import EngineFile, spool
from storage.tables.selection import Selection

ATTEMPTS = 5

T = TypeVar("T")
# Gives the dataset as it is now, loaded `for_reading`, or refuses.
Load = Callable[[], Dataset]


@dataclass(frozen=True)
class Answer:
    rows: pa.Table
    served_from: Substrate
    warning: str | None


@dataclass(frozen=True)
class Page(Answer):
    next: str | None

    @property
    def more(self) -> bool:
        return self.next is not None


@dataclass(frozen=True)
class Files:
    """Every wanted row, and perhaps others: the reader applies its filter again."""

    parts: list[EngineFile]
    served_from: Substrate
    warning: str | None


class Stream:
    """Arrow batches, to be read once. Close it, or use it in a `with`."""

    def __init__(self, side: Side, held: ExitStack, visit: "_Visit") -> None:
        self.shape, self.served_from, self.warning = side.shape, side.substrate, visit.warning
        rest = (batch for batch, _ in side.rows if batch.num_rows)
        # Up to its first row, a read can still be refused or sent to the other side.
        first = next(rest, None)
        self._batches = chain([] if first is None else [first], rest)
        self._held, self._visit, self._closed = held.pop_all(), visit, False

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        try:
            while not self._closed:
                if (batch := next(self._batches, None)) is None:
                    return
                yield batch
            raise ValueError("The stream has been read or closed. Open another.")
        except SubstrateUnavailable as error:
            self._visit.failed(error)
            raise
        finally:
            self.close()

    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.shape.arrow, iter(self))

    def encode(self, name: str) -> Iterator[bytes]:
        """As a file: `arrow`, `csv`, `raw-csv`, `jsonl` or `parquet`."""
        return export(self.shape.arrow, self, name)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._held.close()
            self._visit.note()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def shape_of(dataset: Dataset) -> Shape:
    if not dataset.shape:
        raise NoRows(f"{dataset} declares no columns, so its rows cannot be read or written.")
    return Shape.from_json(dataset.shape)


def read(
    load: Load,
    port: str | None,
    *,
    limit: int,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    cursor: str | None = None,
) -> Page:
    if limit < 1:
        raise Invalid("A page holds at least one row.", field="limit")

    def attempt(visit: _Visit) -> Page:
        asked = (visit.dataset.id, port, columns and tuple(columns), where)

        def page(side: Side, held: ExitStack) -> Page:
            rows, marks = _head(side, limit + 1)
            more = len(rows) > limit
            following = side.cursor(marks[limit - 1].as_py()).sign(*asked) if more else None
            return Page(rows[:limit], side.substrate, visit.warning, following)

        selection = Selection(shape_of(visit.dataset), columns, where)
        resumed = None if cursor is None else Cursor.verify(cursor, *asked)
        return visit.serve(selection, page, cursor=resumed, enough=limit + 1)

    return _routed(load, port, attempt)


def stream(
    load: Load, port: str | None, *, columns: Sequence[str] | None, where: str | None
) -> Stream:
    def attempt(visit: _Visit) -> Stream:
        selection = Selection(shape_of(visit.dataset), columns, where)
        return visit.serve(selection, lambda side, held: Stream(side, held, visit), lasting=True)

    return _routed(load, port, attempt)


def files(
    load: Load,
    port: str | None,
    *,
    columns: Sequence[str] | None,
    where: str | None,
    kept: ExitStack,
    pulse: Callable[[], None],
) -> Files:
    def gather(side: Side, held: ExitStack) -> list[EngineFile]:
        parts: list[EngineFile] = []

        def loose_rows() -> Iterator[pa.RecordBatch]:
            for each in side.files or (batch for batch, _ in side.rows):
                pulse()
                if isinstance(each, EngineFile):
                    parts.append(each)
                else:
                    yield each

        rest = loose_rows()
        if (first := next(rest, None)) is not None:
            parts.append(spool(side.shape.arrow, chain([first], rest), kept))
        return parts

    def attempt(visit: _Visit) -> Files:
        parts = visit.serve(Selection(shape_of(visit.dataset), columns, where), gather)
        assert visit.served_from
        return Files(parts, visit.served_from, visit.warning)

    return _routed(load, port, attempt)


def aggregate(
    load: Load,
    port: str | None,
    *,
    measures: Sequence[str],
    group_by: Sequence[str],
    where: str | None,
) -> Answer:
    def attempt(visit: _Visit) -> Answer:
        def answer(side: Side, held: ExitStack) -> Answer:
            rows = aggregation.over(batch for batch, _ in side.rows)
            return Answer(rows, side.substrate, visit.warning)

        shape = shape_of(visit.dataset)
        aggregation = Aggregation(shape, measures, group_by)
        return visit.serve(Selection(shape, aggregation.columns, where), answer)

    return _routed(load, port, attempt)


def probe(dataset: Dataset, port_name: str | None, limit: int) -> Page:
    """The first rows, read on nobody's privileges. They are evidence: show them to nobody."""

    def load() -> Dataset:
        if found := sides.for_reading(Dataset.objects.tables()).filter(id=dataset.id).first():
            return found
        raise NotFound(f"{dataset} is no longer a table with rows.")

    return read(load, port_name, limit=limit)


def refuse_if_exposed(dataset: Dataset, port: str | None) -> None:
    """For a reader that will get the rows some other way."""
    _Visit(dataset, port, route_for(dataset, port)).refuse_if_exposed()


def _routed(load: Load, port: str | None, attempt: Callable[["_Visit"], T]) -> T:
    for _ in range(ATTEMPTS):
        dataset = load()
        try:
            return attempt(_Visit(dataset, port, route_for(dataset, port)))
        except Moved:
            continue
    raise Conflict(f"{dataset} kept changing its columns or its substrate. Try again.")


@dataclass
class _Visit:
    """One try at a read, along one route."""

    dataset: Dataset
    port: str | None
    route: Route
    served_from: Substrate | None = None
    seconds: float = 0.0
    error: Exception | None = None
    warning: str | None = None

    def serve(
        self,
        selection: Selection,
        take: Callable[[Side, ExitStack], T],
        *,
        cursor: Cursor | None = None,
        enough: int = LAST,
        lasting: bool = False,
    ) -> T:
        """A `lasting` answer takes over what is held open, and notes the read at its end."""
        dataset, native = self.dataset, self.route.native
        if cursor is None:
            self.refuse_if_exposed()
        elif cursor.native != native or (native and cursor.substrate == Substrate.POSTGRES):
            raise sides.expired("the dataset has changed substrate")

        def served_by(substrate: str) -> T:
            self.warning = warning_for(
                dataset, substrate, native=native, fell_back=bool(self.error)
            )
            started = time.perf_counter()
            with ExitStack() as held:
                if substrate == Substrate.ICEBERG:
                    opening = sides.iceberg(dataset, selection, native, cursor)
                else:
                    held.enter_context(nullcontext() if lasting else transaction.atomic())
                    opening = sides.postgres(dataset, selection, cursor, enough)
                answer = take(held.enter_context(opening), held)
            self.served_from, self.seconds = Substrate(substrate), time.perf_counter() - started
            return answer

        try:
            answer = served_by(cursor.substrate if cursor else self.route.substrate)
        except SubstrateUnavailable as error:
            if sides.has_changed(dataset):
                raise Moved from None
            self.failed(error)
            if cursor or not self.route.falls_back:
                self.note()
                raise
            answer = served_by(Substrate.POSTGRES)
        if not lasting:
            self.note()
        return answer

    def refuse_if_exposed(self) -> None:
        """The refused read is still a sample for the port's canary, and no error."""
        if not self.route.exposed:
            return
        self.note()
        dataset, port, why = self.dataset, self.port, self.route.steps[-1].says
        if self.route.authority == Authority.COLUMN:
            raise Exposed(
                f"{dataset} lives in Iceberg, but the port {port} routes it to PostgreSQL, which "
                f"lacks its rows. {why} Propose declare-substrate for it, or read it with no port."
            )
        raise Exposed(
            f"{dataset} lives in Iceberg, but the port {port} routes it to PostgreSQL, which lacks "
            f"its rows. {why} Propose port-authority, from phase P3, to put the port under the "
            "column, or read it with no port."
        )

    def failed(self, error: SubstrateUnavailable) -> None:
        self.error = error.__cause__ if isinstance(error.__cause__, Exception) else error

    def note(self) -> None:
        observations.note(
            self.dataset,
            self.port,
            self.route,
            served_from=self.served_from,
            seconds=self.seconds,
            error=self.error,
        )


def _head(side: Side, count: int) -> tuple[pa.Table, pa.ChunkedArray]:
    batches, marks, seen = [], [], 0
    for batch, beside in side.rows:
        batches.append(batch)
        marks.append(beside)
        if (seen := seen + batch.num_rows) >= count:
            break
    return pa.Table.from_batches(batches, side.shape.arrow), pa.chunked_array(marks, pa.int64())
