"""A table's files in the bucket: opening them, and saying plainly what went wrong."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa
from pyarrow.fs import AwsStandardS3RetryStrategy
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import ManifestFile
from pyiceberg.table.snapshots import Snapshot

from storage import interlock
from storage.errors import BadRequest, NoSuchObject, StorageError, StoreRefused, StoreUnavailable
from storage.objects import contains, open_store

_READS = frozenset({"new_input", "fs_by_scheme", "parse_location"})
_MISSING = {"NO_SUCH_KEY", "RESOURCE_NOT_FOUND"}
_REFUSED = {"ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH", "NO_SUCH_BUCKET"}


class UnsupportedTable(BadRequest):
    """The table uses a part of Iceberg that cannot be read or written correctly here."""


class CorruptFile(StorageError):
    pass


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
    return PyArrowFileIO(impatience | dict(properties))


def require_inside(root: str, path: str) -> None:
    """Engines write their own manifests, and Carbon reads with a key to the whole bucket. A path
    that leads out of the table could name another tenant's file, or a local one."""
    if not contains(root, path):
        raise UnsupportedTable(f"The table refers to {path:.300}, which lies outside its location.")


def manifests_of(snapshot: Snapshot, root: str) -> list[ManifestFile]:
    require_inside(root, snapshot.manifest_list)
    manifests = snapshot.manifests(file_io())
    for manifest in manifests:
        require_inside(root, manifest.manifest_path)
    return manifests


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """Only the store's error code is passed on: its message may quote the key id."""
    try:
        yield
    except OSError as error:
        code = match[1] if (match := re.search(r"AWS Error (\w+)", str(error))) else None
        if isinstance(error, FileNotFoundError) or code in _MISSING:
            named = re.search(r"s3://\S+", str(error))
            raise NoSuchObject(f"There is no object at {named[0] if named else location}") from None
        if isinstance(error, PermissionError) or code in _REFUSED:
            raise StoreRefused(f"The object store refused access to {location}") from None
        if code:
            raise StoreUnavailable(
                f"The object store did not answer for {location}: {code}"
            ) from None
        raise CorruptFile(f"Cannot read {location}: {error}") from error


@contextmanager
def reading(location: str) -> Iterator[None]:
    try:
        with reaching(location):
            yield
    except (pa.ArrowInvalid, ValueError, EOFError, zlib.error) as error:
        raise CorruptFile(f"Cannot read {location}: {error}") from error
