"""Refuses a commit of files that were written before their table moved.

An engine can load the table again after the move, and put a new manifest around its old files. The
catalog sees only the manifest list, which is in the right place, so the manifests are read here.
"""

from collections.abc import Sequence

from governance.datasets.commit_files import current_manifests, files_in, new_manifests
from governance.refusals import Invalid
from storage.catalog import Json, LoadedTable
from storage.errors import NoSuchObject
from storage.messages import _
from storage.objects import contains
from storage.tables.files import CorruptFile

# As SQL, of the binding `b`. Only then need a commit be checked.
HAS_MOVED = "EXISTS (SELECT FROM governance_formerlocation WHERE moved_to = b.location)"


def refuse_files_left_behind(table: LoadedTable, updates: Sequence[Json]) -> None:
    try:
        outside = _outside(table, new_manifests(table, updates))
        if outside:  # What the table names already must not stop the commits that remove it.
            outside -= _outside(table, current_manifests(table))
    except (CorruptFile, NoSuchObject) as error:
        why = _("The manifests of this commit cannot be checked: {error}.")
        raise Invalid(why.format(error=error)) from None
    if outside:
        why = _(
            "The table has moved to {location}, and its readers cannot get {file:.300}. Load the "
            "table and write the files again."
        )
        raise Invalid(why.format(location=table.location, file=min(outside)))


def _outside(table: LoadedTable, manifests: set[str]) -> set[str]:
    named = manifests | files_in(table, manifests)
    return {each for each in named if not contains(table.location, each)}
