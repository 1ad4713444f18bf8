"""The only two ways in which an owner's words become SQL."""

from psycopg import sql


def identifier(*parts: str) -> str:
    return sql.Identifier(*parts).as_string()


def literal(text: str) -> str:
    return sql.Literal(text).as_string()
