"""Principals, their privileges and tokens, and the audit log."""
