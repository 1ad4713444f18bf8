"""Reads rows as a page, a stream, an aggregate or files, from PostgreSQL or from Iceberg.

`Handle` calls `serve`, which routes the read, opens `IcebergRows` or `PostgresRows`, and passes
them to the request's `answer`. A read is recorded when it is refused, fails or is answered; a
stream, when it closes.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Generic, Self, TypeVar

import pyarrow as pa
from django.db import transaction
from django.db.models import Exists, OuterRef, Subquery

from governance.access.restrictions import restriction_on
from governance.door.observations import RoutedRead
from governance.door.page_cursors import Cursor, expired
from governance.door.read_warnings import warning_for
from governance.door.restricted_reads import decrypt_cursor, encrypt_cursor
from governance.door.routing import Authority
from governance.door.routing_facts import route_for
from governance.door.row_sources import (
    DatasetChanged,
    IcebergRows,
    PostgresRows,
    RowSource,
    require_unchanged,
)
from governance.door.time_travel import PastTable, Version, open_past
from governance.estate import cursors
from governance.models import (
    Dataset,
    DatasetQuerySet,
    DatasetRow,
    DatasetTransaction,
    Principal,
    Substrate,
)
from governance.refusals import (
    Conflict,
    Exposed,
    Invalid,
    NoRows,
    NotFound,
    SnapshotNotFound,
    SubstrateUnavailable,
)
from storage.messages import _
from storage.rows.aggregates import Aggregation
from storage.rows.batches import MIB, leading_rows
from storage.rows.exports import export
from storage.rows.shape import Shape
from storage.tables.engine_files import EngineFile, spool
from storage.tables.selection import Selection

ATTEMPTS = 5
MAX_PAGE_BYTES = 16 * MIB

T = TypeVar("T")


def serve(
    request: "ReadRequest[T]",
    load: Callable[[], Dataset],
    port: str | None,
    version: Version | None = None,
    *,
    actor: Principal | None,
) -> T:
    """Answers a read, as the policies that bind the actor allow.

    `load` authorizes it, and returns the dataset as it is now, `for_reading`.
    """
    for _attempt in range(ATTEMPTS):
        dataset = load()
        read = RoutedRead(dataset, port, route_for(dataset, port), version)
        read.restriction = restriction_on(dataset, actor) if actor else None
        with suppress(DatasetChanged):
            return _read_by_route(request, read)
    why = _("{dataset} kept changing its columns or its substrate. Try again.")
    raise Conflict(why.format(dataset=dataset))


def _read_by_route(request: "ReadRequest[T]", read: RoutedRead) -> T:
    dataset, route = read.dataset, read.route
    cursor = request.resume_from(read)
    read.past = _past(read, cursor)
    selection = _selection(request, read)
    if cursor is None:
        refuse_if_exposed(read)
    elif cursor.native != route.native or (route.native and cursor.substrate == Substrate.POSTGRES):
        raise expired(_("the dataset has changed substrate"))
    # Later pages come from the first page's substrate.
    substrate = Substrate(cursor.substrate) if cursor else route.substrate
    try:
        return _read_from(substrate, request, read, selection, cursor)
    except SubstrateUnavailable as error:
        require_unchanged(dataset)
        read.failed(error)
        if cursor or not route.falls_back:
            read.record()
            raise
        return _read_from(Substrate.POSTGRES, request, read, selection, None)


def _selection(request: "ReadRequest[T]", read: RoutedRead) -> Selection:
    shape = read.past.shape if read.past else shape_of(read.dataset)
    if (restriction := read.restriction) is None:
        return Selection(shape, request.columns_from(shape), request.where)
    columns = request.columns_from(restriction.shape(shape))
    return restriction.selection(shape, columns, request.where)


def _past(read: RoutedRead, cursor: Cursor | None) -> PastTable | None:
    if read.version is None:
        return None
    try:
        version = cursor.pin if cursor else read.version
        # The policies say nothing of any columns but today's.
        return open_past(read.dataset, version, todays_columns=read.restriction is not None)
    except SnapshotNotFound:
        if cursor:
            raise expired(_("its snapshot has expired")) from None
        raise


def _read_from(
    substrate: Substrate,
    request: "ReadRequest[T]",
    read: RoutedRead,
    selection: Selection,
    cursor: Cursor | None,
) -> T:
    dataset, native = read.dataset, read.route.native
    read.warning = warning_for(dataset, substrate, native=native, fell_back=bool(read.error))
    started = time.perf_counter()
    with ExitStack() as held:
        if substrate == Substrate.ICEBERG:
            answer = request.answer(read, IcebergRows(read, selection, cursor), held)
        else:
            if not request.stays_open:
                held.enter_context(transaction.atomic())
            rows = PostgresRows(read, selection, cursor, request.rows_needed, held)
            answer = request.answer(read, rows, held)
    read.served_from, read.seconds = substrate, time.perf_counter() - started
    if not request.stays_open:
        read.record()
    return answer


def refuse_if_exposed(read: RoutedRead) -> None:
    """Refuses a native's read that is routed to PostgreSQL, and records it for the canary."""
    if not read.route.exposed:
        return
    read.record()
    remedy = _("Propose port-authority, from phase P3, to put the port under the column")
    if read.route.authority == Authority.COLUMN:
        remedy = _("Propose declare-substrate for it")
    why = _(
        "{dataset} lives in Iceberg, but the port {port} routes it to PostgreSQL, which lacks "
        "its rows. {cause} {remedy}, or read it with no port."
    )
    cause = read.route.steps[-1].says
    raise Exposed(why.format(dataset=read.dataset, port=read.port, cause=cause, remedy=remedy))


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
    """Parquet files with every wanted row, and perhaps others: the reader filters them again."""

    parts: list[EngineFile]
    served_from: Substrate
    warning: str | None


class Stream:
    """Arrow batches, to be read once. Close it, or use it in a `with`."""

    def __init__(self, read: RoutedRead, source: RowSource, held: ExitStack) -> None:
        self.shape, self.served_from = source.selection.shape, source.substrate
        self.warning = read.warning
        rest = (batch for batch, __ in source.batches() if batch.num_rows)
        # Up to its first row, a read can still be refused or sent to the other substrate.
        first = next(rest, None)
        self._batches = chain([] if first is None else [first], rest)
        self._held, self._read, self._closed = held.pop_all(), read, False

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        try:
            while not self._closed:
                if (batch := next(self._batches, None)) is None:
                    return
                yield batch
            raise ValueError("The stream has been read or closed. Open another.")
        except SubstrateUnavailable as error:
            self._read.failed(error)
            raise
        finally:
            self.close()

    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.shape.arrow, iter(self))

    def encode(self, name: str) -> Iterator[bytes]:
        """Encodes the rows as a file: `arrow`, `csv`, `raw-csv`, `jsonl` or `parquet`."""
        return export(self.shape.arrow, self, name)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._held.close()
            self._read.record()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@dataclass
class ReadRequest(Generic[T]):
    columns: Sequence[str] | None
    where: str | None

    rows_needed = cursors.LAST
    # The answer takes over what is held open, and records the read when it is closed.
    stays_open = False

    def columns_from(self, shape: Shape) -> Sequence[str] | None:
        return self.columns

    def resume_from(self, read: RoutedRead) -> Cursor | None:
        return None

    def answer(self, read: RoutedRead, source: RowSource, held: ExitStack) -> T:
        raise NotImplementedError


@dataclass
class PageRequest(ReadRequest[Page]):
    limit: int
    cursor: str | None = None

    def __post_init__(self) -> None:
        if self.limit < 1:
            raise Invalid(_("A page holds at least one row."), field="limit")
        self.rows_needed = self.limit + 1  # One more shows whether another page follows.

    def resume_from(self, read: RoutedRead) -> Cursor | None:
        if (text := self.cursor) is None:
            return None
        text = decrypt_cursor(text, read.restriction) if read.restriction else text
        return Cursor.verify(text, self._scope(read))

    def answer(self, read: RoutedRead, source: RowSource, held: ExitStack) -> Page:
        """Ends the page at `limit` rows or MAX_PAGE_BYTES, but not before its first row."""
        batches: list[pa.RecordBatch] = []
        rows_left, room, last, following = self.limit, MAX_PAGE_BYTES, 0, None
        for batch, positions in source.batches():
            taken, size = leading_rows(batch[:rows_left], room)
            if not batches and not taken and batch.num_rows:
                taken, size = 1, room
            if taken:
                batches.append(batch[:taken])
                rows_left, room, last = rows_left - taken, room - size, positions[taken - 1].as_py()
            if taken < batch.num_rows:
                following = source.cursor(read.route.native, last).sign(self._scope(read))
                break
        if following and read.restriction:
            following = encrypt_cursor(following, read.restriction)
        rows = pa.Table.from_batches(batches, source.selection.shape.arrow)
        return Page(rows, source.substrate, read.warning, following)

    def _scope(self, read: RoutedRead) -> tuple[object, ...]:
        scope = read.dataset.id, read.port, self.columns and tuple(self.columns), self.where
        return scope if read.version is None else (*scope, str(read.version))


class StreamRequest(ReadRequest[Stream]):
    stays_open = True

    def answer(self, read: RoutedRead, source: RowSource, held: ExitStack) -> Stream:
        return Stream(read, source, held)


@dataclass
class AggregateRequest(ReadRequest[Answer]):
    """Computes `measures`, grouped by `columns`."""

    measures: Sequence[str]

    def columns_from(self, shape: Shape) -> Sequence[str] | None:
        self._aggregation = Aggregation(shape, self.measures, self.columns or ())
        return self._aggregation.columns

    def answer(self, read: RoutedRead, source: RowSource, held: ExitStack) -> Answer:
        rows = self._aggregation.over(batch for batch, __ in source.batches())
        return Answer(rows, source.substrate, read.warning)


@dataclass
class FilesRequest(ReadRequest[Files]):
    """Lists Parquet files. Rows that are in none are written to one, which lasts with `kept`."""

    kept: ExitStack
    check_cancelled: Callable[[], None]

    def answer(self, read: RoutedRead, source: RowSource, held: ExitStack) -> Files:
        files: list[EngineFile] = []
        rows = self._other_rows(source, files)
        if (first := next(rows, None)) is not None:
            files.append(spool(source.selection.shape.arrow, chain([first], rows), self.kept))
        return Files(files, source.substrate, read.warning)

    def _other_rows(self, source: RowSource, files: list[EngineFile]) -> Iterator[pa.RecordBatch]:
        for each in source.files():
            self.check_cancelled()
            if isinstance(each, EngineFile):
                files.append(each)
            else:
                yield each


def for_reading(datasets: DatasetQuerySet) -> DatasetQuerySet:
    """Adds the time of the latest commit, by which a read can tell what has happened since."""
    commits = DatasetTransaction.objects.committed().filter(dataset=OuterRef("pk"))
    facts: dict[str, Any] = {
        "written_at": Subquery(commits.values("committed_at")[:1]),
        "has_postgres_rows": Exists(DatasetRow.objects.filter(dataset=OuterRef("pk"))),
    }
    return datasets.with_related().annotate(**facts)


def shape_of(dataset: Dataset) -> Shape:
    if not dataset.shape:
        why = _("{dataset} declares no columns, so its rows cannot be read or written.")
        raise NoRows(why.format(dataset=dataset))
    return Shape.from_json(dataset.shape)


def probe(dataset: Dataset, port: str | None, limit: int) -> Page:
    """Reads the first rows with no check of privileges. They are evidence: show them to nobody."""
    return serve(PageRequest(None, None, limit), partial(_reload, dataset), port, actor=None)


def _reload(dataset: Dataset) -> Dataset:
    if found := for_reading(Dataset.objects.tables()).filter(id=dataset.id).first():
        return found
    raise NotFound(_("{dataset} is no longer a table with rows.").format(dataset=dataset))
