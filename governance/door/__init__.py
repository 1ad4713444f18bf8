"""Reads and writes a dataset's rows, whether PostgreSQL or Iceberg holds them."""
