"""Writes that meet a drop, and the files of writes that a restored database knows nothing of."""

from uuid import uuid4

import pytest
from django.db import transaction

from governance.datasets.commits import sweep_commits
from governance.datasets.drops import drop_object, undrop_object
from governance.decisions.kinds.restores import record_restore
from governance.models import PendingCommit, Restore
from governance.refusals import NotFound
from storage.errors import BadValue
from tests.support.cleanup import loaded
from tests.support.estate import everything, source, sql
from tests.support.threads import apart, wait_for_a_blocked_query


@pytest.mark.parametrize("substrate", ["iceberg", "postgres"])
def test_a_write_that_waited_behind_a_drop_is_refused(estate, substrate):
    dataset = estate.create(storage_backend=substrate)
    handle = estate.open(dataset)

    with transaction.atomic():
        drop_object(dataset.id, purge=True, actor=estate.app)
        write = apart(handle.append, source([{"id": 1}]))
        wait_for_a_blocked_query()

    with pytest.raises(NotFound, match="just dropped"):
        write.result()
    undrop_object(dataset.id, actor=estate.app)
    assert estate.read(dataset) == []


@pytest.mark.parametrize("then", ["sweep", "sweep once settled", "write", "failed retry"])
def test_a_restore_keeps_the_files_of_a_write_that_the_backup_caught_in_flight(estate, then):
    dataset, write_id = estate.create(), uuid4()
    backed_up = loaded(dataset)
    estate.append(dataset, [{"id": 1}], transaction_id=write_id)
    acknowledged = everything()["bucket"]
    sql(
        "UPDATE catalog_table SET metadata_location = %s, metadata_text = %s",
        *(backed_up.metadata_location, backed_up.metadata_text),
    )
    sql("DELETE FROM iceberg_sync_log WHERE transaction_id = %s", write_id)
    sql("DELETE FROM dataset_transactions WHERE id = %s", write_id)
    PendingCommit.objects.create(id=write_id, dataset=dataset, actor_name="a", operation="append")
    restore = record_restore()

    if then == "sweep once settled":
        Restore.objects.update(settled_at=restore.at)
    if then == "write":
        estate.append(dataset, [{"id": 2}])
    if then == "failed retry":
        with pytest.raises(BadValue):
            estate.append(dataset, [{"id": 1.5}], transaction_id=write_id)
    sweep_commits()

    assert everything()["bucket"] >= acknowledged
    assert not PendingCommit.objects.exists()
