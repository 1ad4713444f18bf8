"""Expires snapshots by each table's declared policy, and later removes their files."""
