"""Temporary access to one table's or volume's files, within its tenant's bounds and recorded."""
