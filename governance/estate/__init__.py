"""Reads and writes datasets' rows in PostgreSQL, and attaches an application's database."""
