"""`erase-rows` through a crash, a missed row and other writers."""

import pytest

from governance.decisions import approval
from governance.maintenance.erasure import copies, records, rows
from governance.models import (
    Dataset,
)
from governance.refusals import Invalid
from storage.objects import open_store
from tests.support.cleanup import SlowAppend, finish, put
from tests.support.erasure import (
    EARLIER,
    KEPT,
    SECRET,
    WHERE,
    as_stock_reads,
    by_id,
    erase,
    write_history,
)
from tests.support.estate import Crash
from tests.support.legacy import decide, legacy_native, mirror_of
from tests.support.threads import apart, wait_for_a_blocked_query
from tests.support.traces import traces


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "step"),
    [(rows, "alter_table"), (rows, "_delete_unreached"), (records, "forget_statements")],
)
def test_it_goes_on_after_a_crash(estate, monkeypatch, module, step):
    dataset = legacy_native(
        estate, [*KEPT, {"id": 2, "tail": SECRET}], [{"id": 2, "tail": EARLIER}]
    )
    decision = decide(estate, "erase-rows", object=dataset.id, filter=WHERE)

    def crash(*args, **options):
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(module, step, crash)
        with pytest.raises(Crash):
            approval.carry_out(decision.id)

    assert finish(decision).outcome["rows"] == 1
    assert (by_id(estate.read(dataset)), traces(SECRET, EARLIER)) == (KEPT, set())
    assert Dataset.objects.get(id=dataset.id).row_count == 2


@pytest.mark.parametrize(("module", "step"), [(rows, "alter_table"), (rows, "delete_rows")])
def test_it_is_not_applied_while_a_second_search_finds_a_row(estate, monkeypatch, module, step):
    mirror = mirror_of(estate, [{"id": 2, "tail": SECRET}])
    monkeypatch.setattr(module, step, lambda *args, **options: None)
    decision = decide(estate, "erase-rows", object=mirror.id, filter=WHERE)
    assert "second search" in finish(decision, "failed").note


def test_a_write_that_began_before_does_not_land_without_its_files(estate):
    dataset = write_history(estate, estate.create())
    slow, lost = SlowAppend(estate, dataset, 7), SlowAppend(estate, dataset, 8)
    manifests = {at: open_store().get(at) for at in lost.write.locations if at.endswith(".avro")}

    erase(estate, dataset)

    for location, body in manifests.items():  # So that only its data file is missing.
        put(location, body)
    for write in (slow, lost):
        with pytest.raises(Invalid, match="An erasure has deleted"):
            write.commit()
    SlowAppend(estate, dataset, 9).commit()
    assert [row["id"] for row in as_stock_reads(dataset)["main"]] == [1, 3, 9]


def test_a_writer_waits_and_loses_nothing(estate, monkeypatch):
    dataset, writes = write_history(estate, estate.create()), []

    def write_meanwhile(folders):
        writes.append(apart(estate.append, dataset, [{"id": 4, "tail": "d"}]))
        wait_for_a_blocked_query()

    monkeypatch.setattr(copies, "delete_quarantined", write_meanwhile)
    erase(estate, dataset)

    writes[0].result()
    assert [row["id"] for row in as_stock_reads(dataset)["main"]] == [1, 3, 4]
