"""Expires one table's old snapshots, and an hour later deletes the files that only they used."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta

from django.utils import timezone

from governance.access import audit
from governance.census.counters import batches
from governance.census.table_files import TableFiles, reachable
from governance.datasets.commits import alter_table
from governance.datasets.locations import occupant_of
from governance.gate.layout import undeclared
from governance.maintenance import table_locks
from governance.models import ExpiredFile, Principal
from governance.rollout.kinds.rollback import pinned_snapshots
from storage.catalog import LoadedTable, TableChange, metadata
from storage.messages import _
from storage.objects import contains, open_store
from storage.tables.expiry import SnapshotExpiry, expire, refs_unmoved
from storage.tables.referenced_files import canonical

# For a query that began, or a write that was built, on a snapshot just before it expired.
FILES_LINGER = timedelta(hours=1)


def due(
    table: LoadedTable, now: datetime, *, pinned: Collection[int | None] = ()
) -> SnapshotExpiry:
    if "retention" in undeclared(table):
        return SnapshotExpiry()
    return expire(table.metadata, _ms(now), pinned=pinned)


def expire_snapshots(seen: LoadedTable) -> Counter[str]:
    """Locks the table against writers, loads it again, and expires what is due."""
    reachable(seen)  # Reads the manifests now, so that no writer waits for that.
    # If the current snapshot is damaged, an older one may be the way back.
    current = TableFiles.of(seen, current_only=True)
    del current.named[canonical(seen.metadata_location)]  # Later commits may have deleted it.
    table_locks.require_undamaged(current)
    with table_locks.lock_table(seen.location) as dataset:
        if dataset is None:
            # No requirement in the spec would notice a tag that was made meanwhile.
            why = _("It has no dataset, so its writers cannot be held back. Adopt it.")
            raise table_locks.TableSkipped(why)
        table = table_locks.load_for_cleanup(seen.location, dataset)
        now, system = timezone.now(), Principal.system()
        verified = dataset.mirror.snapshot_id if hasattr(dataset, "mirror") else None
        pinned = {None if dataset.native else verified, *pinned_snapshots(dataset.id)}
        if not (expiry := due(table, now, pinned=pinned)):
            return Counter()
        _record_files(table, expiry, now)
        updates = expiry.updates(table.metadata)
        change = TableChange(table.ref, refs_unmoved(table.metadata), updates, table)
        alter_table(dataset, change, actor=system)
        count, refs = len(expiry.snapshot_ids), sorted(expiry.refs)
        audit.record("expired-snapshots", dataset, actor=system, snapshots=count, refs=refs)
    return Counter(tables_expired=1, snapshots_expired=count, refs_expired=len(refs))


def remove_files(location: str) -> Counter[str]:
    """Deletes the expired files that have waited, unless the table references them again."""
    files, removed = ExpiredFile.objects.filter(table=location), 0
    occupant = occupant_of(location)
    if occupant is None or occupant.moved:
        files.delete()  # What is left there is an owner's to purge.
        return Counter()
    waited = files.filter(expired_at__lte=timezone.now() - FILES_LINGER)
    for ids in batches(waited.values_list("id", flat=True)):
        with table_locks.lock_table(location) as dataset:
            batch = waited.filter(id__in=ids)
            locations = set(batch.values_list("location", flat=True))
            table = table_locks.load_for_cleanup(location, dataset)
            going = locations - table_locks.files_in_use(table, locations)
            open_store().delete(going)
            batch.delete()
        removed += len(going)
    return Counter(files_removed=removed)


def _record_files(table: LoadedTable, expiry: SnapshotExpiry, now: datetime) -> None:
    after = metadata.apply_commit(
        table.metadata_text,
        [],
        expiry.updates(table.metadata),
        metadata_location=table.metadata_location,
        root=table.location,
        now_ms=_ms(now),
    )
    assert after
    released = reachable(table) - reachable(replace(table, metadata_text=metadata.dump(after)))
    # On its own connection, so that it outlives this transaction. If the commit does not land,
    # the files are found to be needed after all.
    inside = (file for file in released if contains(table.location, file))
    ExpiredFile.objects.using("journal").bulk_create(
        (ExpiredFile(table=table.location, location=file, expired_at=now) for file in inside),
        batch_size=1000,
        update_conflicts=True,
        unique_fields=["location"],
        update_fields=["expired_at"],
    )


def _ms(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)
