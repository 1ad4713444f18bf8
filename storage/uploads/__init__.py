"""Reads uploaded files as tables. Types come from every row, and ambiguity is refused."""
