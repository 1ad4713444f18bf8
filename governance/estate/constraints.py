"""Asks the live database, not the models, whether a value would be accepted."""

import orjson
from django.db import DatabaseError, connection, transaction

CHECKS = """
    SELECT c.conname, pg_get_expr(c.conbin, c.conrelid)
    FROM pg_constraint c
    JOIN pg_attribute a ON a.attrelid = c.conrelid AND a.attnum = ANY (c.conkey)
    WHERE c.conrelid = %s::regclass AND c.contype = 'c' AND a.attname = %s
    ORDER BY c.conname
"""


def objections(table: str, column: str, value: str) -> list[str]:
    """Each constraint or type that would refuse the value in that column. Writes nothing."""
    row = "SELECT * FROM jsonb_populate_record(NULL::{}, {})".format(
        connection.ops.quote_name(table),
        connection.ops.compose_sql("%s", [orjson.dumps({column: value}).decode()]),  # type: ignore[attr-defined]
    )
    with connection.cursor() as cursor:
        try:
            with transaction.atomic():
                cursor.execute(row)
        except DatabaseError as error:  # An enum or a domain.
            return [str(error).splitlines()[0]]
        cursor.execute(CHECKS, [table, column])
        refusing = []
        for name, expression in cursor.fetchall():
            cursor.execute(f"SELECT ({expression}) IS FALSE FROM ({row}) AS candidate")
            if cursor.fetchone()[0]:
                refusing.append(f"{name}: CHECK {expression}")
        return refusing
