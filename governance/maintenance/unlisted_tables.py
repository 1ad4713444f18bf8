"""Finds the orphans that may be files of a table in a warehouse that the catalog does not list."""

from collections.abc import Iterable
from functools import cache
from itertools import accumulate

from governance.models import PurgedObject
from storage.catalog import Coverage
from storage.objects import open_store


def in_unlisted_tables(objects: Iterable[PurgedObject], coverage: Coverage) -> list[str]:
    """The locations of those that lie in a table's folder and are older than their warehouse."""
    store = open_store()

    @cache
    def is_a_table(folder: str) -> bool:
        listed = store.list(store.location(f"{folder}metadata/"))
        return any(stored.key.endswith(".metadata.json") for stored in listed)

    def is_in_one(orphan: PurgedObject) -> bool:
        key = orphan.location.removeprefix(store.location(""))
        folders = list(accumulate((f"{part}/" for part in key.split("/")[:-1]), initial=""))
        since = [coverage.since[folder] for folder in folders if folder in coverage.since]
        return any(orphan.modified_at < each for each in since) and any(map(is_a_table, folders))

    orphans = (each for each in objects if each.reason == PurgedObject.Reason.ORPHAN)
    return [each.location for each in orphans if is_in_one(each)]
