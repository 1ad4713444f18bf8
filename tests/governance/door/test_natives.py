"""Once sealed or declared, a dataset stays a native until it is demoted."""

import re
from datetime import timedelta
from itertools import product
from pathlib import Path

import pytest
from django.utils import timezone

from governance.admin.remedies import REMEDIES
from governance.datasets.commits import table_of
from governance.decisions.approval import carry_out
from governance.models import Dataset, Finding, Port, QuarantinedRow, compiled
from storage.catalog import TableChange, open_catalog
from tests.support.estate import sql
from tests.support.legacy import decide, legacy_native, open_findings, unsealed_write

ROWS = [{"id": n, "tail": f"N{n}"} for n in range(4)]
GUIDE = Path(__file__).parents[3] / "docs/reference/typescript-client.md"
# Each as Carbon or an application wrote it.
EVENTS = {
    "sealed": ("committed", {"sink": "iceberg_native"}),
    "unsealed": ("committed", {}),
    "demoted": ("committed", {"operation": "demote", "actor": "owner"}),
    "aborted": ("aborted", {"sink": "iceberg_native"}),
}


@pytest.mark.slow
def test_every_history_has_one_answer_in_the_model_the_prepared_sql_and_the_guide(estate):
    facts_query = re.search(r"-- facts\n(.*?)```", GUIDE.read_text(), re.S)[1].replace("$1", "%s")
    project = estate.create("first").project
    for history in product(EVENTS, repeat=3):
        dataset = Dataset.objects.create(project=project, name=" ".join(history))
        sealed, unsealed_writes = False, 0
        for day, event in enumerate(history, 1):
            status, metadata = EVENTS[event]
            at = f"2026-01-0{day}T00:00Z"
            dataset.transactions.create(status=status, metadata=metadata, committed_at=at)
            if event == "demoted":
                sealed, unsealed_writes = False, 0
            sealed |= event == "sealed"
            unsealed_writes += sealed and event == "unsealed"

        loaded = Dataset.objects.with_seal().filter(id=dataset.id)
        answers = {
            loaded.get().native,
            loaded.natives().exists(),
            sql(f"SELECT {compiled.native('%%s')}", dataset.id)[0][0],
            sql(facts_query, dataset.id)[0][2],
        }
        assert answers == {sealed}, history
        assert dataset.unsealed_writes().count() == unsealed_writes, history


@pytest.mark.slow
def test_an_unsealed_write_opens_a_critical_finding_and_closes_no_other(estate):
    Port.objects.create(name="browse")
    native = legacy_native(estate, ROWS, [{"id": 9, "tail": "stranded"}])
    before = open_findings()

    unsealed_write(native)

    assert {kind for kind, _ in before} == {"substrate-divergence", "stranded-rows", "exposed-pair"}
    assert open_findings() == before | {("unsealed-write", "native")}
    assert Finding.objects.get(kind="unsealed-write").severity == "critical"
    assert estate.read(native) == ROWS
    assert estate.append(native, [{"id": 4}]).substrate == "iceberg"
    assert ("unsealed-write", "native") in open_findings()


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "after"), [(ROWS[2:], "0 s"), (ROWS[2:], "1 h"), ([], "0 s")])
def test_the_remedy_brings_in_the_rows_and_holds_until_the_next_unsealed_write(estate, rows, after):
    native = estate.create()
    estate.append(native, ROWS[:2])
    unsealed_write(native, rows, after=after)
    assert ("unsealed-write", "flights") in open_findings()

    assert estate.open(native).read().warning == ("unsealed-write" if rows else None)

    remedy = REMEDIES["unsealed-write"](Finding.objects.get(kind="unsealed-write"))
    decision = decide(estate, remedy.kind, **remedy.params)

    assert (decision.state, decision.preview["recommendation"]) == ("applied", "approve")
    assert sorted(estate.read(native), key=str) == ROWS[:2] + rows
    assert (open_findings(), estate.open(native).read().warning) == (set(), None)
    unsealed_write(native, after="2 h")
    assert open_findings() == {("unsealed-write", "flights")}


@pytest.mark.parametrize("promotions_snapshot", ["kept", "expired"])
def test_the_remedy_doubles_no_key_and_brings_back_no_deleted_row(estate, promotions_snapshot):
    handle = estate.open(dataset := estate.create(storage_backend="postgres"))
    handle.append(ROWS[:2])
    carry_out(decide(estate, "promote", object=dataset.id).id)
    promoted = table_of(Dataset.objects.with_related().get())
    handle.delete(keys=[{"id": 0}])
    handle.append([ROWS[2]])
    if promotions_snapshot == "expired":
        expiry = {"action": "remove-snapshots", "snapshot-ids": [promoted.snapshot_id]}
        open_catalog().commit([TableChange(promoted.loaded.ref, [], [expiry])])
    unsealed_write(dataset, [{"id": 2, "tail": "theirs"}, ROWS[3]])

    decision = decide(estate, "declare-substrate", object=dataset.id, resolution="merge-rows")

    assert sorted(estate.read(dataset), key=str) == ROWS[1:]
    assert "1 absent row is added to Iceberg." in str(decision.preview["changes"])
    assert QuarantinedRow.objects.filter(data__tail="theirs").exists()


def test_a_demoted_dataset_is_a_mirror_whatever_is_written_after(estate):
    native = estate.create()
    estate.append(native, ROWS[:2])
    native.transactions.update(committed_at=timezone.now() + timedelta(hours=1))  # A fast clock.
    carry_out(decide(estate, "demote", object=native.id).id)

    unsealed_write(native, ROWS[2:], after="2 h")

    assert estate.read(native) == ROWS
    assert open_findings() == set()
