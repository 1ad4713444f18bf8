"""Copies a folder of plain files. Unlike a table's, they can be overwritten and deleted."""

from contextlib import suppress
from datetime import datetime

from storage.errors import NoSuchObject
from storage.messages import _
from storage.objects import StoredObject, open_store
from storage.objects.locations import parse
from storage.tables.relocate.paths import CannotRelocate, in_threads

Files = dict[str, StoredObject]  # By name within the folder.
# By name: the version of a file and that of its copy, when the two were last compared.
Versions = dict[str, list[str]]

ABSENT = ""


class FolderCopy:
    def __init__(self, source: str, target: str) -> None:
        self._source, self._target = source.removesuffix("/"), target
        self._store = open_store()
        self._copied: Files | None = None

    def catch_up(self) -> None:
        """Makes the target hold what the source holds now."""
        files, copies = self._list(self._source), self._list(self._target)
        if self._copied is None:  # What an earlier run left counts, if it has the same bytes.
            self._copied = {
                name: file
                for name, file in files.items()
                if file.etag and name in copies and copies[name].etag == file.etag
            }
        known = self._copied
        self._copy({n: f for n, f in files.items() if _version(known.get(n)) != _version(f)})
        self._store.delete(f"{self._target}/{name}" for name in copies.keys() - files.keys())
        self._copied = files

    def verify(self) -> Versions:
        """Checks each copy's size, and returns the versions that `follow` starts from."""
        files, copies = self._copied or {}, self._list(self._target)
        for name, file in files.items():
            if name not in copies or copies[name].size != file.size:
                why = _("The copy of {source}/{name} differs from it")
                raise CannotRelocate(why.format(source=self._source, name=name))
        return {name: [_version(file), _version(copies[name])] for name, file in files.items()}

    def follow(self, before: Versions) -> Versions:
        """Once the target is in use: repeats there what has been done to the source since.

        Where both have changed a file, the later write wins, and a write wins over a deletion.
        """
        files, copies = self._list(self._source), self._list(self._target)
        written, deleted, changed = Files(), [], []
        for name in files.keys() | before.keys():
            file, copy = files.get(name), copies.get(name)
            was, copy_was = before.get(name, (ABSENT, ABSENT))
            if _version(file) == was:
                continue
            changed.append(name)
            is_untouched = _version(copy) == copy_was
            if file and (is_untouched or not copy or copy.modified_at <= file.modified_at):
                written[name] = file
            elif is_untouched:
                deleted.append(name)
        self._copy(written)
        self._store.delete(f"{self._target}/{name}" for name in deleted)
        copies = self._list(self._target) if written else {}
        copies = {name: copies[name] for name in copies.keys() & written}
        return before | {n: [_version(files.get(n)), _version(copies.get(n))] for n in changed}

    def versions_as_of(self, source_at: datetime, target_at: datetime) -> Versions:
        """Works out the versions for a copy of which only the times are known."""
        files, copies = self._list(self._source), self._list(self._target)
        old = {name: _version(f) for name, f in files.items() if f.modified_at <= source_at}
        copied = {name: _version(f) for name, f in copies.items() if f.modified_at <= target_at}
        return {name: [old.get(name, "changed"), copied.get(name, ABSENT)] for name in old | copied}

    def _copy(self, files: Files) -> None:
        def copy(name: str) -> None:
            with suppress(NoSuchObject):  # Deleted since it was listed.
                source, target = f"{self._source}/{name}", f"{self._target}/{name}"
                self._store.copy(source, target, files[name].size)

        in_threads(copy, files)

    def _list(self, folder: str) -> Files:
        prefix = parse(folder).prefix
        return {each.key.removeprefix(prefix): each for each in self._store.list(folder)}


def _version(file: StoredObject | None) -> str:
    """Names a version. Time would not do: S3 dates to the second, and an upload by its start."""
    return f"{file.etag} {file.size} {file.modified_at.timestamp()}" if file else ABSENT
