"""What any catalog must do when writers race. Uses the interface alone."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from threading import Barrier

import pytest
from django.db import connections

from storage.catalog import TableChange, metadata
from storage.errors import AlreadyExists, CommitConflict, CommitUnknown, NoSuchTable, StorageError
from tests.storage.catalog.examples import (
    add_snapshot,
    definition,
    files,
    require,
    set_properties,
    set_ref,
)

WRITERS, ROUNDS = 8, 4


def race(work):
    """Each writer's result, or the type of its refusal."""
    start = Barrier(WRITERS)

    def run(writer):
        start.wait()
        try:
            return work(writer)
        except StorageError as error:
            return type(error)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(WRITERS) as threads:
        return list(threads.map(run, range(WRITERS)))


def assert_files(backend, *tables):
    """RESTCatalogServer leaves behind the file of a commit that loses a race."""
    known = {f for t in tables for f in metadata.file_history(t.metadata, t.metadata_location)}
    assert files() >= known if backend == "rest" else files() == known


def test_racing_appends_form_one_chain_and_leave_no_stray_file(backend, catalog, table):
    def append(snapshot_id):
        base = catalog.load_table(table.ref).metadata
        parent = base["refs"].get("main", {}).get("snapshot-id")
        snapshot = add_snapshot(
            snapshot_id,
            table.location,
            sequence_number=base["last-sequence-number"] + 1,
            timestamp_ms=base["last-updated-ms"],
            **({} if parent is None else {"parent_snapshot_id": parent}),
        )
        unmoved = require("ref-snapshot-id", ref="main", snapshot_id=parent)
        try:
            return catalog.commit(
                [TableChange(table.ref, [unmoved], [snapshot, set_ref(snapshot_id)])]
            )
        except CommitConflict:
            return append(snapshot_id)

    race(lambda writer: [append(writer * ROUNDS + n) for n in range(ROUNDS)])

    final = catalog.load_table(table.ref)
    ids = [snapshot["snapshot-id"] for snapshot in final.metadata["snapshots"]]
    assert sorted(ids) == list(range(WRITERS * ROUNDS))
    assert [s.get("parent-snapshot-id") for s in final.metadata["snapshots"]] == [None, *ids[:-1]]
    assert_files(backend, final)


def test_commits_that_do_not_conflict_all_land_in_whatever_order_they_name_tables(
    backend, catalog, table
):
    refs = [table.ref, catalog.create_table(replace(table.ref, name="b"), definition()).ref]

    def commit(changes):
        try:
            catalog.commit(changes)
        except (CommitConflict, CommitUnknown):
            if backend == "builtin":  # An upstream has no queue, so a writer can starve.
                raise
            commit(changes)

    def write(writer):
        for number in range(ROUNDS):
            updates = [set_properties({f"w{writer}.{number}": "x"})]
            commit([TableChange(ref, [], updates) for ref in refs[:: 1 if writer % 2 else -1]])

    assert race(write) == [None] * WRITERS
    finals = [catalog.load_table(ref) for ref in refs]
    for final in finals:
        assert list(final.metadata["properties"].values()).count("x") == WRITERS * ROUNDS
    assert_files(backend, *finals)


def test_racing_creates_of_one_name_give_one_table(backend, catalog, ref):
    results = race(lambda _: catalog.create_table(ref, definition()))
    # RESTCatalogServer answers 500 to a loser that gets as far as its database.
    losses = (AlreadyExists, CommitUnknown) if backend == "rest" else (AlreadyExists,)
    assert [each for each in results if each not in losses] == [catalog.load_table(ref)]
    assert_files(backend, catalog.load_table(ref))


def test_a_purge_among_commits_leaves_no_file(backend, catalog, table):
    if backend == "rest":
        pytest.skip("RESTCatalogServer may write a loser's file after the purge.")
    # Behind an upstream a writer can lose each race, or find the table gone after losing one.
    may_starve = () if backend == "builtin" else (CommitConflict, CommitUnknown)

    def work(writer):
        with suppress(*may_starve):
            catalog.commit([TableChange(table.ref, [], [set_properties({"w": str(writer)})])])
        if writer == 0:
            return catalog.drop_table(table.ref, purge=True)
        return work(writer + WRITERS)

    assert race(work) == [None] + [NoSuchTable] * (WRITERS - 1)
    assert files() == set()
