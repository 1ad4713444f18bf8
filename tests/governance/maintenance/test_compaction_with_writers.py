"""With writers, expiry and dying workers, a compaction changes no row of any kept snapshot."""

import os
from contextlib import suppress
from itertools import count
from random import Random

import pytest
from django.db import transaction

from governance import locks
from governance.datasets.commits import sweep_commits
from governance.gate.layout import Retention
from governance.maintenance import compaction_steps, compactions
from governance.maintenance.compaction_cleanup import discard_abandoned, sweep_compactions
from governance.maintenance.retention_runs import run_retention
from governance.maintenance.table_locks import lock_location
from governance.models import AuditRecord, Compaction
from storage.tables.compact.replacement import Replacement
from storage.tables.data_files import TARGET_FILE
from storage.tables.table import IcebergTable
from tests.governance.maintenance.test_compaction import flights, ids_of, rows  # noqa: F401
from tests.storage.catalog.upstream.real import lakekeeper  # noqa: F401
from tests.support.cleanup import commit, loaded, set_ref
from tests.support.compaction import (
    carry_on,
    compact,
    delete_by_equality,
    delete_by_position,
    end_pauses,
    set_properties,
    stock_rows,
    table,
    tasks,
    unreferenced,
)
from tests.support.estate import Crash, source, sql
from tests.support.threads import apart, wait_for_a_blocked_query

# ruff: noqa: F811

SEED = int(os.environ.get("COMPACTION_SEED", "0"))


@pytest.fixture
def meanwhile(monkeypatch):
    """A list of what happens after a step has written its files, and before it commits."""
    waiting, real = [], compaction_steps._commit

    def late(*arguments):
        if waiting:
            waiting.pop(0)()
        return real(*arguments)

    monkeypatch.setattr(compaction_steps, "_commit", late)
    return waiting


def test_appends_neither_fail_it_nor_move(estate, flights, meanwhile):
    meanwhile.append(lambda: estate.append(flights, rows(7)))

    done = compact(estate, flights)

    assert (done.rewritten_bytes, done.after["data_files"]) == (done.before["bytes"], 2)
    assert (estate.read(flights), unreferenced(flights)) == (rows(5, 1, 4, 9, 2, 7), set())


@pytest.mark.parametrize("how", ["door", "position", "equality"])
def test_a_row_that_is_deleted_meanwhile_stays_deleted(estate, flights, meanwhile, how):
    deletes = {
        "door": lambda: estate.open(flights).delete(where="id = 1"),
        "position": lambda: delete_by_position(estate, flights, {1}),
        "equality": lambda: delete_by_equality(estate, flights, {1}),
    }
    meanwhile.append(deletes[how])

    compact(estate, flights)

    assert sorted(ids_of(estate.read(flights))) == [2, 4, 5, 9]
    assert (len(tasks(flights)), unreferenced(flights)) == (1, set())


def test_a_delete_that_is_rolled_back_meanwhile_is_not_applied(estate, flights, meanwhile):
    before = table(flights).snapshot_id
    delete_by_position(estate, flights, {1})
    meanwhile.append(lambda: commit(estate, flights, set_ref("main", before, "branch")))

    compact(estate, flights)

    assert stock_rows(flights) == rows(5, 1, 4, 9, 2)


@pytest.mark.slow
def test_it_gives_way_to_a_writer_that_never_lets_go(estate, flights, meanwhile):
    new = count(100)
    meanwhile += [lambda: estate.open(flights).upsert(source(rows(4, next(new))))] * 10

    assert "Other writers" in compact(estate, flights, "partial").note

    end_pauses()
    sweep_compactions()
    assert (len(tasks(flights)), unreferenced(flights)) == (8, set())
    assert not AuditRecord.objects.filter(action__endswith="compacted").exists()


def test_whoever_locks_the_table_finds_no_file_of_a_dead_step(estate, flights, meanwhile):
    location = flights.binding.location

    def die():
        assert not apart(locks.is_free, locks.Lock.LOCATION, location).result()
        raise Crash

    meanwhile.append(die)
    with pytest.raises(Crash):
        compact(estate, flights)
    assert unreferenced(flights)

    with lock_location(location):
        assert not apart(compactions.advance, Compaction.objects.get().id).result()
        discard_abandoned(location)
        assert unreferenced(flights) == set()


def test_a_killed_worker_leaves_nothing_behind(estate, flights, worker):
    compaction = Compaction.objects.create(
        dataset=flights, workspace=estate.east, requester=estate.app
    )
    with transaction.atomic():
        locks.lock_dataset(flights.id)  # So it gets as far as its commit.
        apart(compactions.schedule_compactions).result()
        wait_for_a_blocked_query()
        worker.kill()
    assert unreferenced(flights)

    with lock_location(flights.binding.location):  # Waits until the server has noticed.
        sweep_compactions()

    assert (len(tasks(flights)), unreferenced(flights)) == (3, set())
    carry_on(compaction)
    assert (len(tasks(flights)), stock_rows(flights)) == (1, rows(5, 1, 4, 9, 2))


class Lake:
    """Writers of each kind, and the rows that each snapshot should hold."""

    def __init__(self, estate, random):
        self.estate, self.random, self.ids = estate, random, count()
        self.dataset = estate.create(retention=Retention(0, 4))
        set_properties(estate, self.dataset, {TARGET_FILE: "3000"})
        self.rows, self.by_snapshot = {}, {}

    def append(self):
        new = [self._row(next(self.ids)) for _ in range(self.random.randint(1, 12))]
        self.estate.append(self.dataset, new)

    def upsert(self):
        self.estate.open(self.dataset).upsert(source(list(map(self._row, self._some()))))

    def delete(self):
        [key] = self._some(1)
        self.estate.open(self.dataset).delete(where=f"id = {key}")
        del self.rows[key]

    def delete_by_position(self):
        delete_by_position(self.estate, self.dataset, gone := self._some())
        self.rows = {key: row for key, row in self.rows.items() if key not in gone}

    def write(self):
        self.note_snapshots()
        others = [self.upsert, self.delete, self.delete_by_position] * (len(self.rows) > 5)
        self.random.choice([self.append] * 4 + others)()
        self.note_snapshots()

    def note_snapshots(self):
        """Any that no writer made must have the rows of the last write."""
        for snapshot in loaded(self.dataset).metadata.get("snapshots", ()):
            self.by_snapshot.setdefault(snapshot["snapshot-id"], dict(self.rows))

    def check(self):
        self.note_snapshots()
        for snapshot in loaded(self.dataset).metadata["snapshots"]:
            found = stock_rows(self.dataset, snapshot["snapshot-id"])
            wanted = self.by_snapshot[snapshot["snapshot-id"]]
            assert sorted(found, key=lambda row: row["id"]) == [wanted[k] for k in sorted(wanted)]

    def _row(self, key):
        self.rows[key] = {"id": key, "tail": self.random.randbytes(20).hex()}
        return self.rows[key]

    def _some(self, how_many=2):
        return set(self.random.sample(sorted(self.rows), how_many))


# After each of these, a worker may die.
MOMENTS = [
    (compaction_steps, "rewrite"),
    (Replacement, "prepare"),
    (IcebergTable, "commit"),
    (compaction_steps, "_commit"),
    (Replacement, "delete_unused"),
]


def dying(real):
    def die(*arguments):
        real(*arguments)
        raise Crash

    return die


@pytest.mark.slow
@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("upstream", [False, True])
def test_no_row_of_any_kept_snapshot_changes(request, upstream, meanwhile, monkeypatch):
    if upstream:
        request.getfixturevalue("lakekeeper")
    estate, random = request.getfixturevalue("estate"), Random(SEED + upstream)
    lake, landed = Lake(estate, random), set()
    for moment in random.sample([*MOMENTS, None, None], 7):
        for _ in range(3):
            lake.write()
        compaction = compactions.request_compaction(lake.dataset, actor=estate.app)
        meanwhile[:] = [lake.write] * random.randrange(3)
        with monkeypatch.context() as patch, suppress(Crash):
            patch.setattr(compaction_steps, "STEP_SECONDS", random.choice([0, 20]))
            if moment:
                patch.setattr(*moment, dying(getattr(*moment)))
            carry_on(compaction, None)
        end_pauses()
        for chore in random.sample([sweep_commits, sweep_compactions, run_retention], 2):
            chore()
        lake.check()
        history = loaded(lake.dataset).metadata["snapshots"]
        landed |= {s["snapshot-id"] for s in history if s["summary"]["operation"] == "replace"}

    meanwhile.clear()
    compact(estate, lake.dataset)
    sweep_commits(), run_retention(), lake.check()
    assert len(landed) >= 3
    assert unreferenced(lake.dataset) == set()
    assert sql("SELECT count(*) FROM governance_expiredfile") == [(0,)]
    assert len(lake.by_snapshot) > len(loaded(lake.dataset).metadata["snapshots"])


@pytest.mark.slow
def test_writers_in_other_threads_never_fail(estate):
    lake = Lake(estate, Random(SEED))
    for _ in range(4):
        lake.append()

    def write():
        for _ in range(6):
            lake.append(), lake.upsert(), lake.delete()

    writer = apart(write)
    while not writer.done():
        assert compact(estate, lake.dataset, None).state != "failed"
    writer.result()
    assert {row["id"]: row for row in stock_rows(lake.dataset)} == lake.rows
    assert len(stock_rows(lake.dataset)) == len(lake.rows)
