"""No purge or expiry removes a file that a live, staged or restorable table can reach."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from random import Random

import pyarrow as pa
import pytest
from django.db import connections
from django.utils import timezone
from pyiceberg.catalog.rest import RestCatalog

from governance.datasets.drops import drop_object, undrop_object
from governance.gate.layout import Retention
from governance.maintenance import purging
from governance.maintenance.retention_runs import run_retention
from governance.models import Dataset, Drop, PurgedObject
from storage.errors import BadRequest
from storage.objects import open_store
from tests.governance.iceberg_rest.conftest import engine, uri  # noqa: F401
from tests.support.cleanup import SlowAppend, commit, finish, history, loaded, put, set_ref
from tests.support.estate import source
from tests.support.legacy import census, decide

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("impatient")]


class Lake:
    """Writers of each kind, and the rows that each table should hold when they stop."""

    def __init__(self, estate, engine, uri):  # noqa: F811
        self.estate, self.ids = estate, count()
        self.rest = RestCatalog("east", uri=uri, token=engine.token, warehouse="east")
        self.rows = {name: set() for name in ("busy", "slow", "dropped")}
        self.busy, self.slow, self.dropped = (
            estate.create(name, retention=Retention(0, 2)) for name in self.rows
        )
        self.staged = None
        for _ in range(2):
            self.upsert(Random(0))
            self.append(Random(0))
            self._write(self.dropped, "upsert", 0)

    def append(self, random):
        self._write(self.busy, "append", next(self.ids) + 100)

    def upsert(self, random):
        self._write(self.busy, "upsert", random.randrange(3))

    def mark(self, random):
        chosen = random.choice(loaded(self.busy).metadata["snapshots"])["snapshot-id"]
        kind = random.choice(["tag", "branch"])
        with suppress(BadRequest):  # It has just expired.
            commit(self.estate, self.busy, set_ref(kind, chosen, kind))

    def drop_or_undrop(self, random):
        if Drop.objects.exists():
            undrop_object(self.dropped.id, actor=self.estate.app)
            self._write(self.dropped, "upsert", random.randrange(2))
        else:
            drop_object(self.dropped.id, purge=True, actor=self.estate.app)

    def stage(self, random):
        """One is always staged, with its files written."""
        if self.staged:
            self.staged.commit_transaction()
        number = next(self.ids)
        rows, self.rows[f"t{number}"] = pa.table({"id": [number]}), {number}
        self.staged = self.rest.create_table_transaction(f"default.t{number}", rows.schema)
        self.staged.append(rows)

    def _write(self, dataset, how, row_id):
        getattr(self.estate.open(dataset), how)(source([{"id": row_id}]))
        self.rows[dataset.name].add(row_id)

    @contextmanager
    def at_work(self, random):
        """Each writer takes one step, so that a slow machine is not given more to clean up."""

        def work(step, own):
            try:
                time.sleep(own.uniform(0, 0.1))
                step(own)
            finally:
                connections.close_all()

        steps = (self.append, self.upsert, self.mark, self.drop_or_undrop, self.stage)
        with ThreadPoolExecutor(len(steps)) as threads:
            writers = [threads.submit(work, step, Random(random.random())) for step in steps]
            yield
        for writer in writers:
            writer.result()

    def clean_up(self, random):
        """With no grace at all, so that only the last look protects a file."""
        number = next(self.ids)
        slow = SlowAppend(self.estate, self.slow, number)
        for table in (self.busy, self.slow, self.dropped):
            put(f"{table.binding.location}/data/litter-{random.random()}")
        put(f"loose/{random.random()}")
        with self.at_work(random):
            taken = census()
        assert taken.state == "complete", taken.unknowns
        purge = decide(self.estate, "purge", grace_hours=0)
        slow.commit()
        self.rows["slow"].add(number)
        with self.at_work(random):
            finish(purge)
        assert all(map(open_store().exists, slow.files)), "The purge took a committed file."
        PurgedObject.objects.update(kept_until=timezone.now())
        with self.at_work(random):
            finish(decide(self.estate, "empty-quarantine"))
        with self.at_work(random):
            return run_retention().figures["files_removed"]


@pytest.fixture
def lake(estate, engine, uri):  # noqa: F811
    return Lake(estate, engine, uri)


def test_every_snapshot_reads_after_purges_and_expiries_among_writers(lake, estate):
    random = Random(4)
    removed = [lake.clean_up(random) for _ in range(2)]

    lake.staged.commit_transaction()
    if Drop.objects.exists():
        undrop_object(lake.dropped.id, actor=estate.app)
    read = {each.name: history(loaded(each)) for each in Dataset.objects.all()}
    assert {name: set(each[-1]) for name, each in read.items()} == lake.rows
    assert sum(removed) > 0
    assert PurgedObject.objects.filter(state="deleted").count() >= 4
    # Nothing had to be put back, either.
    assert set(PurgedObject.objects.values_list("state", flat=True)) == {"deleted", "spared"}


def test_without_the_last_look_a_committed_file_would_go(lake, monkeypatch):
    monkeypatch.setattr(purging, "files_in_use", lambda table, locations: set())
    with pytest.raises(AssertionError, match="took a committed file"):
        lake.clean_up(Random(4))
