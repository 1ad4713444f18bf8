"""DuckDB, in a process of its own for each query."""
