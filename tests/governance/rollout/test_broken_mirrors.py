"""A mirror whose table is missing, and the remedy that its finding names."""

import pytest

from governance.datasets.commits import table_of
from governance.refusals import GuardFailed
from storage.catalog import open_catalog_as_admin
from storage.objects import open_store
from storage.rows.codec import from_records
from tests.support.cleanup import finish, history, loaded
from tests.support.estate import SHAPE
from tests.support.legacy import decide, mirror_of, open_findings

ROWS = [{"id": 1, "tail": "a"}]


def lose_the_table(table):
    open_catalog_as_admin().drop_table(table.ref, purge=True)


def lose_its_data(table):
    open_store().delete_prefix(f"{table.location}/data")


def lose_its_manifest_list(table):
    open_store().delete([table.metadata["snapshots"][-1]["manifest-list"]])


@pytest.mark.slow
@pytest.mark.parametrize("harm", [lose_the_table, lose_its_data, lose_its_manifest_list])
def test_a_recopy_closes_missing_table(estate, harm):
    mirror = mirror_of(estate, ROWS)
    harm(loaded(mirror))
    assert ("missing-table", "mirror") in open_findings()

    finish(decide(estate, "recopy-mirror", object=mirror.id))

    assert {kind for kind, _ in open_findings()} <= {"orphan-object"}
    assert history(loaded(mirror)) == [[1]]


def test_a_damaged_table_stays_if_it_has_been_written_to_since_the_approval(estate):
    mirror = mirror_of(estate, ROWS)
    lose_its_data(table := loaded(mirror))
    recopy = decide(estate, "recopy-mirror", object=mirror.id)
    table_of(mirror).append(from_records([{"id": 2}], SHAPE).to_reader(), {})

    assert "Nothing was removed" in finish(recopy, "failed").note
    assert loaded(mirror).uuid == table.uuid


def test_a_mirror_with_no_table_is_not_promoted(estate):
    lose_the_table(loaded(mirror := mirror_of(estate, ROWS)))

    with pytest.raises(GuardFailed, match="Propose recopy-mirror first"):
        decide(estate, "promote", object=mirror.id)
