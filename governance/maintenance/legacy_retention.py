"""Upgrade step from 0.1.0: removes the default retention from registered and adopted tables.

The upgrade marks every registered or adopted table. Each is looked at once, before any of its
snapshots can expire. Where it cannot be told who stated the policy, the history is kept.
"""

from collections import Counter
from contextlib import suppress
from datetime import datetime
from uuid import UUID

from governance.access import audit
from governance.census.table_files import read_metadata
from governance.datasets.commits import alter_table
from governance.gate.layout import POLICIES, Retention
from governance.maintenance.table_locks import TableSkipped, load_for_cleanup, lock_table
from governance.models import Birth, Principal
from storage.catalog import LoadedTable, TableChange
from storage.errors import BadRequest, NoSuchObject
from storage.messages import _

# What that release added: by registration, and by adoption.
LEGACY_POLICIES = (Retention(7, 1).properties, Retention(7, 10).properties)


def tables_in_doubt() -> set[UUID]:
    births = Birth.objects.filter(retention_in_doubt=True)
    return set(filter(None, births.values_list("dataset__binding__table_uuid", flat=True)))


def withdraw_legacy_policy(seen: LoadedTable) -> Counter[str]:
    with lock_table(seen.location) as dataset:
        if dataset is None:
            raise TableSkipped(_("Its table has been dropped or moved."))
        birth = Birth.objects.filter(dataset=dataset, retention_in_doubt=True).first()
        if birth is None:
            return Counter()
        table, system = load_for_cleanup(seen.location, dataset), Principal.system()
        Birth.objects.filter(pk=birth.pk).update(retention_in_doubt=False)
        stated = table.metadata.get("properties") or {}
        is_unchanged = any(each.items() <= stated.items() for each in LEGACY_POLICIES)
        if not is_unchanged or _came_with_one(table, birth.born_at):
            return Counter()
        removal = {"action": "remove-properties", "removals": list(POLICIES["retention"])}
        alter_table(dataset, TableChange(table.ref, [], [removal], table), actor=system)
        audit.record("retention-withdrawn", dataset, actor=system, changes=[removal])
    return Counter(policies_withdrawn=1)


def _came_with_one(table: LoadedTable, born_at: datetime) -> bool:
    """Whether it had a policy before Carbon took it over.

    The last metadata file from before the birth may be Carbon's, so it reads the one before that.
    """
    document = table.metadata
    files = [(e["timestamp-ms"], e["metadata-file"]) for e in document.get("metadata-log") or ()]
    files.append((document["last-updated-ms"], table.metadata_location))
    earlier = [file for at, file in files if at <= born_at.timestamp() * 1000]
    if len(earlier) > 1:
        with suppress(BadRequest, NoSuchObject):
            then = read_metadata(earlier[-2])
            return bool(then["properties"].keys() & POLICIES["retention"])
    # Carbon's commit would have left a file in the log. With none, the table is as it came.
    return len(files) == 1
