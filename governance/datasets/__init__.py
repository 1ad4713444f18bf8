"""Commits to, renames and drops datasets; creates tenants and schemas. `gate` creates datasets."""
