"""Statements of an engine's every request, which would take longer to plan than to run."""

from collections.abc import Mapping
from typing import Any

import psycopg
from django.db import connections


def fetch_row(
    statement: str, parameters: Mapping[str, Any], *, using: str = "default"
) -> tuple[Any, ...] | None:
    """The first row. The statement is prepared once on each connection."""
    database = connections[using]
    with database.cursor(), database.wrap_database_errors:
        # Django's own cursors bind on the client, and so never prepare whatever this says.
        database.connection.prepare_threshold = 0
        with psycopg.Cursor(database.connection) as cursor:
            return cursor.execute(statement, parameters).fetchone()
