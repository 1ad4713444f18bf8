"""Fails a test in which this process waits for a lock while it holds one that `Lock` lists later.

A transaction's locks are noted in a local setting, which PostgreSQL resets just when it releases
them. Django does not see these queries, so no count of queries includes them.
"""

import json
import threading
import traceback

import pytest
from django.db import connection

from governance import locks
from governance.locks import Lock

ORDER = list(Lock)


class Watch(threading.local):
    def __init__(self, faults):
        self.faults, self.in_session = faults, []

    def took(self, lock, key, *, waited, until_commit):
        this = [lock, *map(str, key)]
        [noted] = _ask("SELECT current_setting('lock_order.held', true)")
        in_transaction = json.loads(noted or "[]")
        held = self.in_session + in_transaction
        later = [each for each in held if ORDER.index(each[0]) > ORDER.index(lock)]
        if waited and later and this not in held and not _is_being_born(lock, key):
            stack = [line for line in traceback.format_stack() if "site-packages" not in line]
            self.faults.append(f"Waited for {lock} while holding {later}:\n{''.join(stack)}")
        if until_commit:
            noted = json.dumps([*in_transaction, this])
            _ask("SELECT set_config('lock_order.held', %s, true)", noted)
        else:
            self.in_session.append(this)


def _ask(query, *params):
    with connection.wrap_database_errors:
        return connection.connection.execute(query, params).fetchone()


def _is_being_born(lock, key):
    """Nobody else can hold the row of a dataset that this transaction has inserted."""
    uncommitted = "pg_xact_status(xmin::text::xid8) = 'in progress'"
    query = f"SELECT 1 FROM governance_birth WHERE dataset_id = %s AND {uncommitted}"
    return lock == Lock.DATASET and _ask(query, *key)


@pytest.fixture(autouse=True)
def lock_order_faults():
    watch, call, lock_dataset = Watch([]), locks._call, locks.lock_dataset

    def watched_call(function, lock, key):
        if function == "pg_advisory_unlock":
            watch.in_session.remove([lock, *map(str, key)])
            return call(function, lock, key)
        if taken := call(function, lock, key):
            watch.took(lock, key, waited="try" not in function, until_commit="xact" in function)
        return taken

    def watched_lock_dataset(dataset_id, *, wait=True):
        if taken := lock_dataset(dataset_id, wait=wait):
            watch.took(Lock.DATASET, [dataset_id], waited=wait, until_commit=True)
        return taken

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(locks, "_call", watched_call)
        patch.setattr(locks, "lock_dataset", watched_lock_dataset)
        yield watch.faults
    assert not watch.faults, watch.faults[0]
