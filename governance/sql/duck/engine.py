"""Runs a query in a sandbox process: serves it the files, relays the rows, and kills it."""

import os
import re
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any

import orjson
import pyarrow as pa

from governance.refusals import EngineUnavailable, QueryFailed, QueryLimit, SubstrateUnavailable
from governance.sql.duck import fork_server, wire
from governance.sql.engines import PULSE_SECONDS, Original, Task
from storage.errors import StorageError
from storage.messages import _
from storage.tables.engine_files import EngineFile

READS_AT_ONCE = 8
DELETED = pa.schema([("part", pa.int64()), ("position", pa.int64())])


class DuckDB:
    @contextmanager
    def run(self, task: Task) -> Iterator[pa.RecordBatchReader]:
        with ExitStack() as kept:
            files = [source.files(kept, task.pulse).parts for source in task.sources]
            sandbox = _Sandbox(task, files, kept)
            yield pa.RecordBatchReader.from_batches(sandbox.schema(), sandbox.batches())

    def describe(self, task: Task) -> pa.Schema:
        """The names and types of the answer, with no row read. Refuses what DuckDB cannot bind."""
        with ExitStack() as kept:
            return _Sandbox(task, [[] for _ in task.sources], kept, runs=False).schema()


class _Sandbox:
    def __init__(
        self, task: Task, files: list[list[EngineFile]], kept: ExitStack, *, runs: bool = True
    ) -> None:
        self._task, self._parts = task, [part for parts in files for part in parts]
        self._pid: int | None = None
        self._unread: Exception | None = None
        spill = kept.enter_context(TemporaryDirectory(prefix="carbon-sql-"))
        pairs = [socket.socketpair() for _ in range(1 + (READS_AT_ONCE if self._parts else 0))]
        ours, theirs = zip(*pairs, strict=True)
        self._line = kept.enter_context(ours[0])
        for line in ours[1:]:
            threading.Thread(target=self._serve_file, args=[line], daemon=True).start()
        try:
            fork_server.hand_over(list(theirs))
        finally:
            for line in theirs:
                line.close()
        self._line.settimeout(PULSE_SECONDS)
        self._pid = int(self.receive()[1])
        kept.callback(self._kill)
        self._line.settimeout(None)
        with suppress(ConnectionError):  # The next message that is awaited says so.
            self._send_task(files, spill, runs)
        self._line.settimeout(PULSE_SECONDS)

    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.receive()[1]))

    def batches(self) -> Iterator[pa.RecordBatch]:
        while (message := self.receive())[0] == wire.BATCH:
            for batch in pa.ipc.open_stream(message[1]):
                try:
                    batch.validate(full=True)
                except pa.ArrowInvalid as error:  # DuckDB's types hold more than Arrow's.
                    why = str(error).rpartition("Invalid: ")[2]
                    said = _("The answer cannot be sent: {why}. Cast it to VARCHAR.")
                    raise QueryFailed(said.format(why=why)) from None
                yield batch

    def receive(self) -> tuple[bytes, bytes]:
        try:
            kind, body = wire.receive(self._line, self._task.pulse)
        except wire.Oversized:
            raise QueryLimit(_("The rows of the answer are too wide. Ask for less.")) from None
        except (EOFError, ConnectionError):
            if self._pid is None:
                raise EngineUnavailable(_("DuckDB's process did not start. Try again.")) from None
            self._pid = None
            self._task.pulse()
            raise self._exhausted(_("ended DuckDB's process, most likely by passing")) from None
        if self._unread:
            raise SubstrateUnavailable(
                _(
                    "A table's file could not be read: {unread}. Try again; if it lasts, run a "
                    "census."
                ).format(unread=self._unread)
            ) from self._unread
        if kind == wire.EXHAUSTED:
            raise self._exhausted(_("was stopped at"))
        if kind == wire.FAULT:
            # DuckDB's echo of the SQL shows the names that Carbon gave the tables.
            said = re.split(r"\n\s*LINE \d+:", body.decode(errors="replace"))[0]
            raise QueryFailed(" ".join(said.split()), field="sql")
        return kind, body

    def _exhausted(self, how: str) -> QueryLimit:
        limit = self._task.memory_bytes >> 20
        return QueryLimit(
            _("The query {how} the limit of {limit:,} MiB of memory. Ask for less.").format(
                how=how, limit=limit
            )
        )

    def _send_task(self, files: list[list[EngineFile]], spill: str, runs: bool) -> None:
        task, numbers, layouts = self._task, iter(range(len(self._parts))), dict[str, int]()

        def describe(part: EngineFile) -> dict[str, Any]:
            return {
                "number": next(numbers),
                "names": part.names,
                "layout": layouts.setdefault(part.layout, len(layouts)),
                "has_deletes": len(part.deleted) > 0,
            }

        original = task.original or Original(task.sql, {})
        brief = {
            "sql": original.sql,
            "names": original.names,
            "runs": runs,
            "seconds": task.seconds,
            "memory_bytes": task.memory_bytes,
            "spill": spill,
            "sizes": [part.size for part in self._parts],
            "sources": [
                {
                    "schema": source.schema,
                    "name": source.name,
                    "read": source.shape.names,
                    "parts": list(map(describe, parts)),
                }
                for source, parts in zip(task.sources, files, strict=True)
            ],
        }
        wire.send(self._line, wire.TASK, orjson.dumps(brief))
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), DELETED) as writer:
            for number, part in enumerate(self._parts):
                if count := len(part.deleted):
                    writer.write(pa.record_batch([pa.repeat(number, count), part.deleted], DELETED))
        wire.send(self._line, wire.BATCH, sink.getvalue())
        for source in task.sources:
            wire.send(self._line, wire.SCHEMA, source.whole_shape.arrow.serialize())

    def _serve_file(self, line: socket.socket) -> None:
        with line, suppress(EOFError, OSError, ValueError):
            while True:
                number, offset, length = wire.RANGE.unpack(wire.receive(line)[1])
                part = self._parts[number]
                try:
                    data = part.read(offset, max(0, min(length, part.size - offset)))
                except StorageError as error:
                    self._unread = error
                    return
                wire.send(line, wire.BYTES, data)

    def _kill(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
