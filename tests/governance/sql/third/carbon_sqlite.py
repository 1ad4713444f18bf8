"""An engine that Carbon has never heard of. Unlike DuckDB's, its LIKE ignores case."""

import sqlite3
from contextlib import closing, contextmanager

import pyarrow as pa

from governance.refusals import EngineUnable
from governance.sql.statements import quoted


class SQLite:
    @contextmanager
    def run(self, task):
        with closing(sqlite3.connect(":memory:")) as database:
            for source in task.sources:
                table, names = f"{source.schema}.{quoted(source.name)}", source.shape.names
                database.execute(f"ATTACH ':memory:' AS {source.schema}")
                database.execute(f"CREATE TABLE {table} ({', '.join(map(quoted, names))})")
                with source.stream() as stream, database:
                    database.executemany(
                        f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})",
                        ([*row.values()] for batch in stream for row in batch.to_pylist()),
                    )
            try:
                cursor = database.execute(task.sql)
            except sqlite3.OperationalError as error:
                raise EngineUnable(f"SQLite says: {error}.") from None
            names, rows = [each[0] for each in cursor.description], cursor.fetchall()
            yield pa.table([[row[n] for row in rows] for n in range(len(names))], names).to_reader()
