"""Carbon adds no index to the owner's table. The check prints one, and keyed writes use it."""

import pytest
from django.db import transaction

from governance.estate.attach.introspection import address_of
from governance.estate.attach.report import check
from governance.estate.key_indexes import INDEXED_FROM_ROWS
from governance.models import Dataset
from tests.governance.door.test_keyed_writes import rows_read
from tests.governance.estate.test_writes import govern
from tests.support.attached import MAPPING
from tests.support.servers import postgres

COLUMNS = [{"name": "id", "type": "bigint", "primary_key": True}, {"name": "tail", "type": "text"}]


def advice():
    return check(address_of(postgres.url("theirs")), MAPPING, writes=False).sql["indexes"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["jsonb", pytest.param("json", marks=pytest.mark.exhaustive)])
def test_with_the_printed_index_an_upsert_reads_only_its_own_rows(owner, queue, kind):
    owner.dataset("small", [{"id": 1}], columns=COLUMNS)
    large = owner.dataset("large", [{"id": n} for n in range(INDEXED_FROM_ROWS)], columns=COLUMNS)
    estate = govern(owner, alter=f"ALTER TABLE dataset_rows ALTER row_data TYPE {kind}")
    handle = estate.open(Dataset.objects.get(id=large))
    handle.upsert([{"id": 1, "tail": "before"}])
    assert "carbon.index_keys" not in queue.drain()

    [statement] = advice()
    owner.sql(statement)
    assert advice() == []
    with transaction.atomic():
        before = rows_read()
        handle.upsert([{"id": 2, "tail": "after"}, {"id": -1, "tail": "after"}])
        assert rows_read() - before < 50
    changed = handle.read(where="tail IS NOT NULL").rows
    assert changed["id"].to_pylist() == [1, 2, -1]
    assert Dataset.objects.get(id=large).row_count == INDEXED_FROM_ROWS + 1
