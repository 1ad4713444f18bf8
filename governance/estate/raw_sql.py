"""Runs plain SQL, and quotes an owner's identifiers and literals for it. Nothing else may quote."""

from typing import Any

from django.db import connection
from psycopg import sql


def execute(statement: str, params: Any = None) -> list[Any]:
    """Runs a statement on Django's connection, and returns its rows, if it has any."""
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return list(cursor.fetchall()) if cursor.description else []


def identifier(*parts: str) -> str:
    return sql.Identifier(*parts).as_string()


def literal(text: str) -> str:
    return sql.Literal(text).as_string()
