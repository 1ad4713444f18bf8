"""Refuses a commit that names a file which an erasure has deleted.

An erasure deletes every file that the table does not reach, so also those of a write under way.
"""

from collections.abc import Sequence

from governance.datasets.commit_files import files_in, new_manifests
from governance.refusals import Invalid
from storage.catalog import Json, LoadedTable
from storage.errors import NoSuchObject
from storage.messages import _
from storage.objects import contains, open_store
from storage.tables.files import CorruptFile

# As SQL, of the dataset `d`. Only then need a commit be checked.
ERASED_LATELY = """EXISTS (
    SELECT FROM governance_erasure WHERE dataset_id = d.id AND at > now() - interval '7 days'
)"""
# More are found by listing the table.
MAX_LOOKED_UP = 200


def refuse_deleted_files(table: LoadedTable, updates: Sequence[Json]) -> None:
    try:
        named = files_in(table, new_manifests(table, updates))
        is_whole = _all_exist({each for each in named if contains(table.location, each)}, table)
    except (CorruptFile, NoSuchObject):
        is_whole = False
    if not is_whole:
        why = _(
            "This commit names a file that is missing or damaged. An erasure has deleted the "
            "table's uncommitted files. Load the table and write the files again."
        )
        raise Invalid(why)


def _all_exist(files: set[str], table: LoadedTable) -> bool:
    store = open_store()
    if len(files) <= MAX_LOOKED_UP:
        return all(map(store.exists, files))
    return not files.difference(store.location(each.key) for each in store.list(table.location))
