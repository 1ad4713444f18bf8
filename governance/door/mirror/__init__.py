"""Copies and compares a dataset's rows between its two sides, PostgreSQL and Iceberg."""
