"""Runs prepared SQL, for the hot statements that take longer to build and plan than to run.

The connections set `plan_cache_mode`: left to itself, PostgreSQL plans a join again on each call.
"""

from collections.abc import Mapping
from typing import Any

import psycopg
from django.db import connections


def fetch_row(
    statement: str, parameters: Mapping[str, Any], *, using: str = "default"
) -> tuple[Any, ...] | None:
    """The first row, if it returns any. The statement is prepared once on each connection."""
    database = connections[using]
    database.ensure_connection()
    # Django's own cursors bind on the client, and so never prepare whatever this says.
    database.connection.prepare_threshold = 0
    wrap = database.make_debug_cursor if database.queries_logged else database.make_cursor
    driver_cursor: Any = psycopg.Cursor(database.connection)
    with database.wrap_database_errors, wrap(driver_cursor) as cursor:
        cursor.execute(statement, parameters)
        return None if cursor.rownumber is None else cursor.fetchone()
