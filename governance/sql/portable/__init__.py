"""Translates a query for PostgreSQL or Spark so that it means what it means to DuckDB, or refuses.

Such an engine cannot be locked down, so it never gets the user's text. Every expression is typed by
DuckDB's rules and written out with explicit casts, and every name is one that Carbon made up.
"""
