"""Temporary access to one table's or volume's bytes: behind the belt, and on the record."""
