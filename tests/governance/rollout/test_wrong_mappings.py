"""Under a wrong seal and unsealed writes, no recommended decision lowers the number of distinct
rows that exist, and no read is short in silence. `WALKS=50 pytest` takes more walks."""

import json
import os
from collections import Counter
from itertools import count
from random import Random

import pytest
from django.utils import timezone

from governance.datasets.commits import fabricate_sync, table_of
from governance.decisions.approval import approve
from governance.door import read_warnings
from governance.models import (
    SEAL,
    Dataset,
    DatasetTransaction,
    Decision,
    Installation,
    Port,
    QuarantinedRow,
    ReadFlag,
)
from governance.refusals import Exposed, Invalid
from storage.rows.codec import from_records, to_records
from tests.support.attached import MAPPING, OLD_NAMESPACE, SEALED, owner  # noqa: F401
from tests.support.estate import SHAPE, sql
from tests.support.legacy import census, mirror_of, proposal, unsealed_write

UNRECOGNISED = "lake_native"
DECISIONS = [
    ("recopy-mirror", {}),
    ("repair-identity", {"columns": ["id"]}),
    ("set-write-flag", {"mode": "mirror"}),
    ("promote", {}),
    ("declare-substrate", {"resolution": "keep-catalog"}),
    ("declare-substrate", {"resolution": "merge-rows"}),
    ("reclaim-rows", {}),
    ("demote", {}),
]


def rows(*ids, tail="a"):
    return [{"id": n, "tail": tail} for n in ids]


def write_natively(dataset, records, sink):
    """As the application does: to the table, with its own seal and a made-up sync."""
    table_of(dataset).append(from_records(records, SHAPE).to_reader(), {})
    written = dataset.transactions.create(
        status="committed", committed_at=timezone.now(), metadata={"sink": sink}
    )
    fabricate_sync(dataset, written.id)


class Walk:
    """An application's native. To Carbon, a wrong mapping is a seal that it does not recognise."""

    def __init__(self, estate, queue, seed):
        self.estate, self.queue, self.random = estate, queue, Random(seed)
        self.new_ids, self.sink, self.seen = count(3), UNRECOGNISED, Counter()
        self.dataset = estate.create()
        self.dataset.transactions.all().delete()
        sql("UPDATE datasets SET storage_backend = 'postgres'")
        if seed % 2:  # It lived in PostgreSQL first.
            unsealed_write(self.dataset, rows(0, 1, 2))
        write_natively(self.dataset, rows(0, 1, 2), self.sink)
        self.written = {0, 1, 2}

    def steps(self):
        """Every write and every decision, under the wrong mapping and then under the right one."""
        writes = [self.write_natively, self.write_unsealed, self.write_by_the_door]
        for _ in range(2):
            steps = [*writes, *self.random.choices(writes, k=2), *DECISIONS]
            self.random.shuffle(steps)
            for step in steps:
                step() if callable(step) else self.decide(*step)
                yield step
            self.correct_the_mapping()
            yield "correction"

    def write_natively(self):
        # An application that was told of a demotion no longer writes the table.
        if self.is_native() or not self.seen["demote"]:
            write_natively(self.dataset, self.new_rows(), self.sink)

    def write_unsealed(self):
        unsealed_write(self.dataset, self.new_rows())

    def write_by_the_door(self):
        self.estate.append(self.dataset, self.new_rows())
        self.queue.drain()

    def correct_the_mapping(self):
        unrecognised = DatasetTransaction.objects.filter(metadata__sink=UNRECOGNISED)
        unrecognised.update(metadata={"sink": SEAL})
        self.sink = SEAL

    def decide(self, kind, params):
        try:
            filed = proposal(self.estate, kind, object=self.dataset.id, **params)
        except Invalid:
            return
        passes = all(guard["passed"] for guard in filed.guards)
        if passes and filed.preview["recommendation"] == "approve":
            approve(filed, actor=self.estate.owner)
            self.queue.drain()
            self.seen.update([kind, "recommended"])
        else:
            Decision.objects.filter(id=filed.id).update(state="cancelled")
            self.seen["not recommended"] += 1

    def existing(self):
        stored = [*self.dataset.rows.all(), *QuarantinedRow.objects.all()]
        records = [row.data for row in stored] + to_records(
            table_of(self.dataset).scan().read_all()
        )
        return {json.dumps(record, sort_keys=True) for record in records}

    def read(self, port):
        try:
            page = self.estate.open(self.dataset, port).read()
        except Exposed:
            return "refused"
        whole = sorted(page.rows["id"].to_pylist()) == sorted(self.written)
        return page.warning or ("whole" if whole else "short in silence")

    def new_rows(self):
        ids = [next(self.new_ids) for _ in range(self.random.randint(1, 4))]
        self.written |= set(ids)
        return rows(*ids)

    def is_native(self):
        return Dataset.objects.with_seal().get().native


@pytest.fixture
def ports(estate):
    Port.objects.bulk_create([Port(name="dark"), Port(name="lit")])
    ReadFlag.objects.create(port="lit", mode="iceberg")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("WALKS", 3))))
def test_no_recommended_decision_loses_a_row_and_no_read_is_short_in_silence(
    estate, ports, queue, seed
):
    walk = Walk(estate, queue, seed)
    existed, history = walk.existing(), []

    for step in walk.steps():
        history.append(getattr(step, "__name__", step))
        existing, answers = walk.existing(), [walk.read(port) for port in (None, "dark", "lit")]
        assert existing >= existed, history
        assert len(existing) == len(walk.written), history
        assert "short in silence" not in answers, (answers, history)
        existed = existing
        walk.seen.update(answers)

    assert {"recommended", "not recommended", "mirror-mismatch", "refused"} <= set(+walk.seen)


def test_a_mirror_that_only_lags_has_no_warning(estate, ports):
    handle = estate.open(mirror := mirror_of(estate, rows(1, 2, 3)), "dark")
    assert handle.read().warning is None

    handle.delete(keys=[{"id": 1}])
    handle.upsert(rows(2, 4, tail="changed"))

    Port.objects.update(strict=False)
    for port in ("dark", "lit"):
        assert estate.open(mirror, port).read().warning is None


def test_sides_too_large_to_compare_are_counted_and_left_to_the_census(estate, monkeypatch):
    monkeypatch.setattr(read_warnings, "MAX_COMPARED_ROWS", 1)
    fewer, other = (estate.open(mirror_of(estate, rows(1, 2), name=n)) for n in ("fewer", "other"))
    fewer.dataset.rows.filter(data__id=2).delete()
    other.dataset.rows.filter(data__id=2).update(data={"id": 3})

    assert (fewer.read().warning, other.read().warning) == ("mirror-mismatch", None)
    census()
    assert other.read().warning == "mirror-mismatch"


@pytest.mark.slow
def test_an_estate_attached_with_a_wrong_seal_warns_and_recommends_no_copy(owner):  # noqa: F811
    native = owner.dataset("native", seal=SEALED)
    owner.table(f"{OLD_NAMESPACE}.native", rows(*range(10)))
    owner.admit_governor()
    owner.attach("govern", mapping=MAPPING.replace(SEALED["write"]["target"], "misspelt"))
    Installation.objects.update(phase="P0")
    estate = owner.staff()

    answer = estate.api().get(f"/objects/{native}/rows").json()
    preview = proposal(estate, "recopy-mirror", object=native).preview

    assert (answer["rows"], answer["warning"]) == ([], "mirror-mismatch")
    assert (preview["recommendation"], preview["figures"]) == ("review", {"only_in_iceberg": 10})
