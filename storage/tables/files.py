"""Opens a table's files in the bucket, and turns the failures into storage errors."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa
from pyarrow.fs import AwsStandardS3RetryStrategy
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import BUFFER_SIZE, PyArrowFileIO

from storage import interlock
from storage.errors import BadRequest, NoSuchObject, StorageError, StoreRefused, StoreUnavailable
from storage.messages import _
from storage.objects import contains, open_store

_READS = frozenset({"new_input", "fs_by_scheme", "parse_location"})
_MISSING = {"NO_SUCH_KEY", "RESOURCE_NOT_FOUND"}
_REFUSED = {"ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH", "NO_SUCH_BUCKET"}


class UnsupportedTable(BadRequest):
    """The table uses a part of Iceberg that cannot be read or written correctly here."""


class CorruptFile(StorageError):
    pass


def unreadable(location: str, error: Exception) -> CorruptFile:
    why = _("Cannot read {location}: {error}")
    return CorruptFile(why.format(location=location, error=str(error)[:300]))


class TryTwice(AwsStandardS3RetryStrategy):
    def __init__(self) -> None:
        super().__init__(max_attempts=2)


def file_io() -> FileIO:
    shared = _shared_io(os.getpid(), tuple(open_store().file_io_properties().items()))
    return interlock.guarded(shared, reads=_READS)


@lru_cache(maxsize=4)
def _shared_io(pid: int, properties: tuple[tuple[str, str], ...]) -> FileIO:
    impatience = {
        "s3.connect-timeout": "1",
        "s3.request-timeout": "3",  # of silence, not of the whole transfer
        "s3.retry-strategy-impl": f"{__name__}.{TryTwice.__name__}",
    }
    # Arrow gathers the parts of an upload itself. Through a second buffer, `flush` would not wait.
    return PyArrowFileIO(impatience | {BUFFER_SIZE: "0"} | dict(properties))


def require_inside(root: str, path: str) -> None:
    """Refuses a path outside the table. Engines write their own manifests, and Carbon reads with
    a key to the whole bucket, so it could name another tenant's file, or a local one."""
    if not contains(root, path):
        why = _("The table refers to {path:.300}, which lies outside its location.")
        raise UnsupportedTable(why.format(path=path))


@contextmanager
def store_errors(location: str) -> Iterator[None]:
    """Turns an OSError into a storage error.

    Only the store's error code is passed on: its message may quote the key id.
    """
    try:
        yield
    except OSError as error:
        code = match[1] if (match := re.search(r"AWS Error (\w+)", str(error))) else None
        if isinstance(error, FileNotFoundError) or code in _MISSING:
            named = re.search(r"s3://\S+", str(error))
            why = _("There is no object at {location}")
            raise NoSuchObject(why.format(location=named[0] if named else location)) from None
        if isinstance(error, PermissionError) or code in _REFUSED:
            why = _("The object store refused access to {location}")
            raise StoreRefused(why.format(location=location)) from None
        if code:
            why = _("The object store did not answer for {location}: {code}")
            raise StoreUnavailable(why.format(location=location, code=code)) from None
        raise unreadable(location, error) from error


@contextmanager
def reading(location: str) -> Iterator[None]:
    """As `store_errors`, and reports a file that cannot be decoded as corrupt."""
    try:
        with store_errors(location):
            yield
    except (pa.ArrowInvalid, ValueError, EOFError, zlib.error) as error:
        raise unreadable(location, error) from error
