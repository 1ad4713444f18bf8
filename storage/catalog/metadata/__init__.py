"""Iceberg table metadata as plain JSON, so that fields unknown to Carbon survive. No I/O."""

from storage.catalog.metadata.commits import apply_commit, new_table, staged_table
from storage.catalog.metadata.documents import dump, parse
from storage.catalog.metadata.files import (
    decode_file,
    encode_file,
    expired_files,
    file_history,
    names_gzip,
    next_file,
)
from storage.catalog.metadata.packing import pack
from storage.catalog.metadata.registration import check_adopted

__all__ = [
    "apply_commit",
    "check_adopted",
    "decode_file",
    "dump",
    "encode_file",
    "expired_files",
    "file_history",
    "names_gzip",
    "new_table",
    "next_file",
    "pack",
    "parse",
    "staged_table",
]
