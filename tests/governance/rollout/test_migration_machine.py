"""Whatever is written, synced, crashed, promoted or rolled back, in whatever order: a strict read
with no warning is the last acknowledged write."""

from contextlib import contextmanager, nullcontext, suppress
from unittest.mock import patch
from uuid import uuid4

import hypothesis
from django.db import transaction
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from governance.decisions.approval import carry_out
from governance.gate.commits import sweep_commits
from governance.mirror import sync
from governance.models import Dataset, Installation, Port, ReadFlag, WriteFlag
from governance.refusals import GuardFailed
from governance.rollout import promotion
from governance.rollout.set_phase import neighbours
from storage.tables.codec import to_records
from tests.support.legacy import decide
from tests.support.planes import Snapshot

PORTS = ("dark", "lit")
keys = st.integers(0, 4)
batches = st.dictionaries(keys, st.sampled_from("abc"), min_size=1, max_size=3)


class Crash(BaseException):
    """Passes every handler, as the death of the process would."""


@contextmanager
def dying_in(module, function, when=True):
    with (
        suppress(Crash),
        patch.object(module, function, side_effect=Crash) if when else nullcontext(),
    ):
        yield


def records(batch):
    return [{"id": key, "tail": tail} for key, tail in batch.items()]


def test_a_strict_read_with_no_warning_is_the_last_acknowledged_write(estate, settings):
    settings.CANARY_SAMPLES = 0
    dataset = estate.create(storage_backend="postgres")
    Port.objects.bulk_create(Port(name=name) for name in PORTS)
    ReadFlag.objects.create(port="lit", mode="iceberg")
    WriteFlag.objects.create(mode="mirror")
    start, seen = Snapshot.take(), set()

    class Migration(RuleBasedStateMachine):
        @initialize(phase=st.sampled_from(["P2", "P3"]))
        def begin(self, phase):
            start.restore()
            Installation.objects.update(phase=phase)
            self.handle, self.acknowledged = estate.open(dataset), {}

        @rule(batch=batches, crash=st.booleans(), synced=st.booleans())
        def upsert(self, batch, crash, synced):
            attempt = uuid4()
            if crash:  # After Iceberg's commit and before the index's. The caller tries again.
                with transaction.atomic():
                    self.handle.upsert(records(batch), transaction_id=attempt)
                    transaction.set_rollback(True)
                sweep_commits()
            self.handle.upsert(records(batch), transaction_id=attempt)
            self.acknowledged |= batch
            if synced:
                self.sync(crash=False)

        @rule(tail=st.sampled_from("abc"))
        def append(self, tail):
            batch = {max(self.acknowledged, default=0) + 1: tail}
            self.handle.append(records(batch))
            self.acknowledged |= batch

        @rule(key=keys)
        def delete(self, key):
            self.handle.delete(where=f"id = {key}")
            self.acknowledged.pop(key, None)

        @rule(batch=batches)
        def replace(self, batch):
            self.handle.replace(records(batch))
            self.acknowledged = dict(batch)

        @rule(crash=st.booleans())
        def sync(self, crash):
            with dying_in(sync, "record", crash):
                sync.run_requested(dataset.id)

        @rule(crash=st.booleans())
        def change_sides(self, crash):
            native = Dataset.objects.with_seal().get().native
            decision = decide(estate, "demote" if native else "promote", object=dataset.id)
            with dying_in(promotion, "release" if native else "stamp", crash):
                carry_out(decision.id)
            self.reads_are_right()
            carry_out(decision.id)
            decision.refresh_from_db()
            assert decision.state == "applied", decision.note

        @rule()
        def reclaim(self):
            if Dataset.objects.with_seal().get().native:
                decide(estate, "reclaim-rows", object=dataset.id)

        @rule(port=st.sampled_from(PORTS), forward=st.booleans())
        def move_port(self, port, forward):
            with suppress(GuardFailed):
                if forward:
                    decide(estate, "port-authority", port=port, steps=[100])
                    decide(estate, "stop-canary", port=port)
                else:
                    decide(estate, "return-to-flags", port=port)

        @rule(forward=st.booleans())
        def change_phase(self, forward):
            if forward and Installation.current_phase() == "P3":
                for port in PORTS:
                    self.move_port(port, forward=True)
            with suppress(GuardFailed):
                decide(
                    estate, "set-phase", phase=neighbours(Installation.current_phase())[-forward]
                )

        @invariant()
        def reads_are_right(self):
            native = Dataset.objects.with_seal().get().native
            for port in (None, *PORTS):
                page = estate.open(dataset, port).read()
                seen.update(
                    {(native, page.served_from, page.warning), Installation.current_phase()}
                )
                if page.warning is None:
                    found = sorted(to_records(page.rows), key=lambda record: record["id"])
                    assert found == records(dict(sorted(self.acknowledged.items())))
                else:
                    assert native
                    assert Port.objects.get(name=port).column_share < 100

    run_state_machine_as_test(
        Migration,
        settings=hypothesis.settings(
            max_examples=6,
            stateful_step_count=20,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )

    assert seen >= {
        (False, "postgres", None),
        (False, "iceberg", None),
        (True, "iceberg", None),
        (True, "postgres", "exposed"),
        "P2",
        "P4",
    }
