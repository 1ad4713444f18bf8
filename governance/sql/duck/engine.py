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
UNREADABLE = _("A table's file could not be read: {error}. Try again; if it lasts, run a census.")
DELETED = pa.schema([("part", pa.int64()), ("position", pa.int64())])


class DuckDB:
    @contextmanager
    def run(self, task: Task) -> Iterator[pa.RecordBatchReader]:
        with ExitStack() as stack:
            files = [source.files(stack, task.pulse).parts for source in task.sources]
            sandbox = _Sandbox(task, files, stack)
            yield pa.RecordBatchReader.from_batches(sandbox.schema(), sandbox.batches())

    def describe(self, task: Task) -> pa.Schema:
        """Returns the answer's names and types, reading no row. Refuses what cannot bind."""
        with ExitStack() as stack:
            return _Sandbox(task, [[] for _ in task.sources], stack, runs=False).schema()


class _Sandbox:
    def __init__(
        self, task: Task, files: list[list[EngineFile]], stack: ExitStack, *, runs: bool = True
    ) -> None:
        self._task, self._parts = task, [part for parts in files for part in parts]
        self._pid: int | None = None
        self._unread: Exception | None = None
        spill = stack.enter_context(TemporaryDirectory(prefix="carbon-sql-"))
        pairs = [socket.socketpair() for _ in range(1 + (READS_AT_ONCE if self._parts else 0))]
        ours, theirs = zip(*pairs, strict=True)
        self._sock = stack.enter_context(ours[0])
        for sock in ours[1:]:
            threading.Thread(target=self._serve_file, args=[sock], daemon=True).start()
        try:
            fork_server.hand_over(list(theirs))
        finally:
            for sock in theirs:
                sock.close()
        self._sock.settimeout(PULSE_SECONDS)
        self._pid = int(self.receive()[1])
        stack.callback(self._kill)
        self._sock.settimeout(None)
        with suppress(ConnectionError):  # The next message that is awaited says so.
            self._send_task(files, spill, runs)
        self._sock.settimeout(PULSE_SECONDS)

    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.receive()[1]))

    def batches(self) -> Iterator[pa.RecordBatch]:
        while (message := self.receive())[0] == wire.BATCH:
            for batch in pa.ipc.open_stream(message[1]):
                try:
                    batch.validate(full=True)
                except pa.ArrowInvalid as error:  # DuckDB's types hold more than Arrow's.
                    cause = str(error).rpartition("Invalid: ")[2]
                    why = _("The answer cannot be sent: {error}. Cast it to VARCHAR.")
                    raise QueryFailed(why.format(error=cause)) from None
                yield batch

    def receive(self) -> tuple[bytes, bytes]:
        try:
            kind, body = wire.receive(self._sock, self._task.pulse)
        except wire.Oversized:
            raise QueryLimit(_("The rows of the answer are too wide. Ask for less.")) from None
        except (EOFError, ConnectionError):
            if self._pid is None:
                raise EngineUnavailable(_("DuckDB's process did not start. Try again.")) from None
            self._pid = None
            self._task.pulse()
            why = _(
                "The query ended DuckDB's process, most likely by passing the limit of {limit:,} "
                "MiB of memory. Ask for less."
            )
            raise QueryLimit(why.format(limit=self._task.memory_bytes >> 20)) from None
        if self._unread:
            raise SubstrateUnavailable(UNREADABLE.format(error=self._unread)) from self._unread
        if kind == wire.EXHAUSTED:
            why = _("The query was stopped at the limit of {limit:,} MiB of memory. Ask for less.")
            raise QueryLimit(why.format(limit=self._task.memory_bytes >> 20))
        if kind == wire.FAULT:
            # DuckDB's echo of the SQL shows the names that Carbon gave the tables.
            said = re.split(r"\n\s*LINE \d+:", body.decode(errors="replace"))[0]
            raise QueryFailed(" ".join(said.split()), field="sql")
        return kind, body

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
        message = {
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
        wire.send(self._sock, wire.TASK, orjson.dumps(message))
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), DELETED) as writer:
            for number, part in enumerate(self._parts):
                if count := len(part.deleted):
                    writer.write(pa.record_batch([pa.repeat(number, count), part.deleted], DELETED))
        wire.send(self._sock, wire.BATCH, sink.getvalue())
        for source in task.sources:
            wire.send(self._sock, wire.SCHEMA, source.whole_shape.arrow.serialize())

    def _serve_file(self, sock: socket.socket) -> None:
        with sock, suppress(EOFError, OSError, ValueError):
            while True:
                number, offset, length = wire.RANGE.unpack(wire.receive(sock)[1])
                part = self._parts[number]
                try:
                    data = part.read(offset, max(0, min(length, part.size - offset)))
                except StorageError as error:
                    self._unread = error
                    return
                wire.send(sock, wire.BYTES, data)

    def _kill(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
