"""Installs and supervises all that Carbon needs on one machine."""
