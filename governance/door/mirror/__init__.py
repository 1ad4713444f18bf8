"""Copies and compares a dataset's rows between PostgreSQL and Iceberg."""
