"""A dataset's two sides, PostgreSQL and Iceberg."""
