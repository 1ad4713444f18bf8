"""A process that runs one query and dies. It has no setting of Carbon's, and no key.

`main` keeps one waiting, forked from a parent that has the libraries loaded and never sees a query.
"""

import json
import math
import os
import resource
import signal
import socket
import threading
import time
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset  # DuckDB would import it in every sandbox.

from governance.sql.duck import wire
from governance.sql.duck.remote_fs import RemoteFileSystem, path_of
from storage.rows.batches import rebatch

MAX_SOCKETS = 32
BATCH_ROWS = 16_384
SHORT_SECONDS = 0.2
NICE = 19
# DuckDB's own limit is soft, and leaves out much. The rest of the hard limit is room for that.
SOFT_SHARE = 0.6
# Stacks count against the hard limit, though they are hardly touched.
STACK_BYTES = 8 * 2**20
SPILL_TIMES_MEMORY = 4
# Types that no table can hold come out as text.
AS_TEXT = {"bignum", "bit", "enum", "geometry", "interval", "time with time zone", "uhugeint"}
AS_TEXT |= {"union", "variant"}

# The schema in which a name without one is found.
HOME = "carbon_query"
# A table keeps all its columns, so each name binds as it would with nothing pushed down.
UNREAD = "error('Carbon did not expect the query to use this column. Name it in the query.')"

CONFIG: dict[str, Any] = {
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


def main() -> None:
    """Forks sandboxes. Standard input is a socket, over which each query's own sockets arrive."""
    control = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while True:
        heard, tell = os.pipe()
        if os.fork() == 0:
            try:
                os.close(heard)
                _wait_and_serve(control, tell)
            finally:
                os._exit(0)
        os.close(tell)
        # The gateway starts another parent if it wants one.
        if not os.read(heard, 1):
            os._exit(0)
        os.close(heard)


def _wait_and_serve(control: socket.socket, tell: int) -> None:
    database, files = duckdb.connect(config=CONFIG), RemoteFileSystem()
    database.register_filesystem(files)
    database.execute("SET TimeZone = 'UTC'; SET GLOBAL parquet_can_have_nan = true")
    _, descriptors, *_ = socket.recv_fds(control, 1, MAX_SOCKETS)
    if not descriptors:
        return
    control.close()
    sock, *others = (socket.socket(fileno=each) for each in descriptors)
    for other in others:
        files.sockets.put(other)
    try:
        wire.send(sock, wire.STARTED, str(os.getpid()).encode())
        task = json.loads(wire.receive(sock)[1])
        deleted = pa.ipc.open_stream(wire.receive(sock)[1]).read_all()
        schemas = [pa.ipc.read_schema(pa.py_buffer(wire.receive(sock)[1])) for _ in task["sources"]]
    finally:
        os.write(tell, b"+")
    threading.Thread(target=_give_way_if_long, daemon=True).start()
    threading.Thread(target=_die_with, args=[sock], daemon=True).start()
    try:
        _confine(database, files, task)
        _register(database, task["sources"], schemas, deleted)
        _name_relations(database, task["names"])
        _answer(database, task["sql"], sock, runs=task["runs"])
    except (duckdb.OutOfMemoryException, MemoryError):
        wire.send(sock, wire.EXHAUSTED)
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        exhausted = str(error).startswith("Out of Memory") or "bad_alloc" in str(error)
        wire.send(sock, wire.EXHAUSTED if exhausted else wire.FAULT, str(error)[:2000].encode())
    signal.pause()  # Until it is killed, its pid is not another's.


def _die_with(gateway: socket.socket) -> None:
    try:
        gateway.recv(1)
    finally:
        os._exit(0)


def _give_way_if_long() -> None:
    """Lowers the priority of a query that has used `SHORT_SECONDS` of CPU."""
    long_from = time.process_time() + SHORT_SECONDS
    while time.process_time() < long_from:
        time.sleep(SHORT_SECONDS / 4)
    with suppress(OSError):
        os.setsid()
        os.setpriority(os.PRIO_PGRP, 0, NICE)
        # Outside a cgroup, Linux first divides the CPU among sessions, by this number.
        Path("/proc/self/autogroup").write_text(str(NICE))


def _confine(database: duckdb.DuckDBPyConnection, files: RemoteFileSystem, task: Any) -> None:
    files.sizes, memory = task["sizes"], task["memory_bytes"]
    signal.alarm(math.ceil(task["seconds"]) + 5)
    hard = memory + STACK_BYTES * (8 + 6 * (os.cpu_count() or 1))
    resource.setrlimit(resource.RLIMIT_DATA, (hard, hard))
    paths = ", ".join(_text(path_of(part)) for part in range(len(files.sizes)))
    database.execute(f"""
        SET memory_limit = '{int(memory * SOFT_SHARE)}B';
        SET temp_directory = {_text(task["spill"])};
        SET max_temp_directory_size = '{memory * SPILL_TIMES_MEMORY}B';
        CREATE SCHEMA {HOME};
        USE memory.{HOME};
        SET allowed_paths = [{paths}];
        SET enable_external_access = false;
        SET lock_configuration = true
    """)


def _register(
    database: duckdb.DuckDBPyConnection, sources: Any, schemas: list[pa.Schema], deleted: pa.Table
) -> None:
    if len(deleted):
        database.from_arrow(deleted).to_table("memory.main.deleted")
    for source, schema in zip(sources, schemas, strict=True):
        types = database.from_arrow(pa.RecordBatchReader.from_batches(schema, [])).types
        columns = list(zip(schema.names, map(str, types), strict=True))
        parts = sorted(source["parts"], key=_likeness)
        selects = [
            _select(columns, source["read"], list(alike)) for _, alike in groupby(parts, _likeness)
        ]
        body = " UNION ALL ".join(selects) or f"SELECT {_as(columns, {}, 'NULL')} LIMIT 0"
        home = _name(source["schema"])
        database.execute(
            f"CREATE SCHEMA {home}; CREATE VIEW {home}.{_name(source['name'])} AS {body}"
        )


def _name_relations(database: duckdb.DuckDBPyConnection, names: dict[str, str]) -> None:
    for name, relation in names.items():
        create, *others = database.extract_statements(
            f"CREATE VIEW {HOME}.{_name(name)} AS FROM {relation}"
        )
        if others:
            raise duckdb.InvalidInputException("Only one query can be run.")
        database.execute(create)


def _likeness(part: Any) -> tuple[int, bool]:
    return part["layout"], part["has_deletes"]


def _select(columns: list[tuple[str, str]], read: list[str], parts: list[Any]) -> str:
    paths = ", ".join(_text(path_of(part["number"])) for part in parts)
    scan = f"read_parquet([{paths}], hive_partitioning = false) AS file"
    if parts[0]["has_deletes"]:
        numbers = [part["number"] for part in parts]
        scan += (
            f" ANTI JOIN memory.main.deleted ON deleted.part = {numbers}[file.file_index::INT + 1]"
            " AND deleted.position = file.file_row_number"
        )
    values = {
        name: "NULL" if old is None else f"file.{_name(old)}"
        for name, old in zip(read, parts[0]["names"], strict=True)
    }
    return f"SELECT {_as(columns, values, UNREAD)} FROM {scan}"


def _as(columns: list[tuple[str, str]], values: dict[str, str], otherwise: str) -> str:
    return ", ".join(
        f"CAST({values.get(name, otherwise)} AS {kind}) AS {_name(name)}" for name, kind in columns
    )


def _answer(
    database: duckdb.DuckDBPyConnection, sql: str, sock: socket.socket, *, runs: bool
) -> None:
    # A PIVOT that finds its own columns is a MULTI.
    kinds = [statement.type.name for statement in database.extract_statements(sql)]
    if kinds not in (["SELECT"], ["MULTI"]) or (relation := database.sql(sql)) is None:
        raise duckdb.InvalidInputException("Only one query can be run.")
    names, types = relation.columns, [kind.id for kind in relation.types]
    if {"uuid", *AS_TEXT} & {*types}:
        casts = dict.fromkeys(AS_TEXT, "::VARCHAR") | {"uuid": "::BLOB"}
        relation = relation.project(
            ", ".join(f"#{n}{casts.get(kind, '')}" for n, kind in enumerate(types, 1))
        )
    reader = (relation if runs else relation.limit(0)).to_arrow_reader(BATCH_ROWS)
    schema = pa.schema(map(_field, names, types, reader.schema.types))
    wire.send(sock, wire.SCHEMA, schema.serialize())
    for batch in (piece for whole in reader for piece in rebatch([whole])):
        columns = list(map(_column, types, batch.columns))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, schema) as writer:
            writer.write_batch(pa.record_batch(columns, schema))
        wire.send(sock, wire.BATCH, sink.getvalue())
    wire.send(sock, wire.END)


def _field(name: str, kind: str, given: pa.DataType) -> pa.Field:
    whole = {b"carbon.whole": b""} if kind == "hugeint" else None
    return pa.field(name, pa.uuid() if kind == "uuid" else given, metadata=whole)


def _column(kind: str, array: pa.Array) -> pa.Array:
    return array.cast(pa.binary(16)).cast(pa.uuid()) if kind == "uuid" else array


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


if __name__ == "__main__":
    main()
