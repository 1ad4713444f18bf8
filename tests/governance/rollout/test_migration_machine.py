"""Whatever is written, synced, crashed, promoted or rolled back, in whatever order: a strict read
is the last acknowledged write, or is refused. `WALKS=50 pytest` takes more walks."""

import os
from contextlib import nullcontext, suppress
from itertools import cycle
from random import Random
from unittest.mock import patch
from uuid import uuid4

import pytest
from django.db import transaction

from governance.datasets.commits import sweep_commits
from governance.decisions.approval import carry_out
from governance.door.mirror import sync
from governance.models import Dataset, Installation, Port, ReadFlag, WriteFlag
from governance.refusals import Exposed, GuardFailed
from governance.rollout.kinds import promotion
from storage.rows.codec import to_records
from tests.support.estate import Crash
from tests.support.legacy import decide

pytestmark = pytest.mark.slow

PORTS = ("dark", "lit")
STEPS = 60


def records(batch):
    return [{"id": key, "tail": tail} for key, tail in sorted(batch.items())]


class Walk:
    def __init__(self, estate, seed):
        self.estate, self.random = estate, Random(seed)
        self.dataset = estate.create(storage_backend="postgres")
        self.handle = estate.open(self.dataset)
        self.acknowledged, self.seen = {}, set()
        self.phases = cycle(["P3", "P4", "P5", "P4", "P3", "P2"])

    def step(self):
        writes = [self.upsert, self.upsert, self.append, self.delete, self.replace]
        others = [self.sync, self.change_sides, self.reclaim, self.move_port, self.change_phase]
        self.random.choice(self.random.choice([writes, others, others]))()
        self.check()

    def check(self):
        native = self.native()
        for port in (None, *PORTS):
            self.seen.add(Installation.current_phase())
            try:
                page = self.estate.open(self.dataset, port).read()
            except Exposed:
                self.seen.add((native, "exposed"))
                assert native
                assert Port.objects.get(name=port).column_share < 100
            else:
                self.seen.add((native, page.served_from))
                found = sorted(to_records(page.rows), key=lambda record: record["id"])
                assert (found, page.warning) == (records(self.acknowledged), None)

    def upsert(self):
        batch, attempt = self.batch(), uuid4()
        if self.sometimes():  # A crash after Iceberg's commit and before the database's; a retry.
            with transaction.atomic():
                self.handle.upsert(records(batch), transaction_id=attempt)
                transaction.set_rollback(True)
            if self.sometimes():
                sweep_commits()
        self.handle.upsert(records(batch), transaction_id=attempt)
        self.acknowledged |= batch

    def append(self):
        batch = {max(self.acknowledged, default=0) + 1: "new"}
        self.handle.append(records(batch))
        self.acknowledged |= batch

    def delete(self):
        key = self.random.randrange(5)
        self.handle.delete(where=f"id = {key}")
        self.acknowledged.pop(key, None)

    def replace(self):
        self.acknowledged = self.batch()
        self.handle.replace(records(self.acknowledged))

    def sync(self):
        with suppress(Crash), self.may_die_in(sync, "record"):
            sync.run_requested(self.dataset.id)

    def change_sides(self):
        kind, last_step = ("demote", "release") if self.native() else ("promote", "stamp")
        decision = decide(self.estate, kind, object=self.dataset.id)
        with suppress(Crash), self.may_die_in(promotion, last_step):
            carry_out(decision.id)
        self.check()
        carry_out(decision.id)
        decision.refresh_from_db()
        assert decision.state == "applied", decision.note

    def reclaim(self):
        if self.native():
            decide(self.estate, "reclaim-rows", object=self.dataset.id)

    def move_port(self):
        port = self.random.choice(PORTS)
        with suppress(GuardFailed):
            if self.sometimes():
                decide(self.estate, "return-to-flags", port=port)
            else:
                self.put_under_column(port)

    def change_phase(self):
        phase = next(self.phases)
        if (Installation.current_phase(), phase) == ("P3", "P4"):
            for port in PORTS:
                self.put_under_column(port)
        decide(self.estate, "set-phase", phase=phase)

    def put_under_column(self, port):
        decide(self.estate, "port-authority", port=port, steps=[100])
        decide(self.estate, "stop-canary", port=port)

    def native(self):
        return Dataset.objects.with_seal().get().native

    def batch(self):
        return {self.random.randrange(5): self.random.choice("abc") for _ in range(3)}

    def sometimes(self):
        return self.random.random() < 0.4

    def may_die_in(self, module, name):
        return patch.object(module, name, side_effect=Crash) if self.sometimes() else nullcontext()


@pytest.mark.parametrize("seed", range(int(os.environ.get("WALKS", 2))))
def test_a_strict_read_is_the_last_acknowledged_write_or_is_refused(estate, settings, seed):
    settings.CANARY_SAMPLES = 0
    Port.objects.bulk_create(Port(name=name) for name in PORTS)
    ReadFlag.objects.create(port="lit", mode="iceberg")
    WriteFlag.objects.create(mode="mirror")
    Installation.objects.update(phase="P2")
    walk = Walk(estate, seed)
    everywhere = {
        *("P2", "P3", "P4", "P5"),
        (False, "postgres"),
        (False, "iceberg"),
        (True, "iceberg"),
        (True, "exposed"),
    }

    steps = 0
    while steps < STEPS or not walk.seen >= everywhere:
        walk.step()
        steps += 1
        assert steps < 20 * STEPS, f"Never reached: {everywhere - walk.seen}"
