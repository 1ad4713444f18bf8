"""Copies a folder of plain files. Unlike a table's, they can be overwritten and deleted."""

from contextlib import suppress
from datetime import datetime

from storage.errors import NoSuchObject
from storage.objects import StoredObject, open_store
from storage.objects.locations import parse
from storage.tables.relocate.paths import CannotRelocate, in_threads


class FolderCopy:
    def __init__(self, source: str, target: str) -> None:
        self._source, self._target = source.removesuffix("/"), target
        self._store = open_store()
        self._copied: dict[str, StoredObject] | None = None

    @property
    def newest(self) -> datetime | None:
        """When the last file that `catch_up` saw was written, by the store's clock."""
        return max((each.modified_at for each in (self._copied or {}).values()), default=None)

    def catch_up(self) -> None:
        """Makes the target hold what the source holds now."""
        files, copies = self._list(self._source), self._list(self._target)
        if self._copied is None:  # What an earlier run left counts, if nothing is newer.
            self._copied = {
                name: file
                for name, file in files.items()
                if (copy := copies.get(name))
                and copy.size == file.size
                and copy.modified_at > file.modified_at
            }
        self._copy({name: file for name, file in files.items() if self._copied.get(name) != file})
        self._store.delete(f"{self._target}/{name}" for name in copies.keys() - files.keys())
        self._copied = files

    def verify(self) -> None:
        copies = self._list(self._target)
        for name, file in (self._copied or {}).items():
            if name not in copies or copies[name].size != file.size:
                raise CannotRelocate(f"The copy of {self._source}/{name} differs from it")

    def copy_late_writes(self, after: datetime) -> None:
        """Once the target is in use: what has been written there since is left alone."""
        copies = self._list(self._target)
        self._copy(
            {
                name: file
                for name, file in self._list(self._source).items()
                if file.modified_at > after
                and not (name in copies and copies[name].modified_at > file.modified_at)
            }
        )

    def _copy(self, files: dict[str, StoredObject]) -> None:
        def copy(name: str) -> None:
            with suppress(NoSuchObject):  # Deleted since it was listed.
                source, target = f"{self._source}/{name}", f"{self._target}/{name}"
                self._store.copy(source, target, files[name].size)

        in_threads(copy, files)

    def _list(self, folder: str) -> dict[str, StoredObject]:
        prefix = parse(folder).prefix
        return {each.key.removeprefix(prefix): each for each in self._store.list(folder)}
