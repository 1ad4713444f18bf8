"""Copies a table, or a folder of files, to another location. No pointer is moved here."""

from storage.tables.relocate.folders import FolderCopy, Versions
from storage.tables.relocate.paths import CannotRelocate
from storage.tables.relocate.table import TableCopy

__all__ = ["CannotRelocate", "FolderCopy", "TableCopy", "Versions"]
