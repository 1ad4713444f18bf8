"""Quotes an owner's identifiers and literals for SQL. Nothing else may."""

from psycopg import sql


def identifier(*parts: str) -> str:
    return sql.Identifier(*parts).as_string()


def literal(text: str) -> str:
    return sql.Literal(text).as_string()
