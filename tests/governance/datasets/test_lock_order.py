from uuid import uuid4

from django.db import transaction

from governance import locks
from governance.datasets.drops import undrop_object
from governance.locks import Lock
from governance.models import Dataset
from tests.governance.iceberg_rest.engine import SCHEMA, Engine, error, ok, table
from tests.governance.iceberg_rest.views import VERSION
from tests.support.threads import apart, wait_for_a_blocked_query


def test_waiting_for_an_earlier_lock_is_caught(estate, lock_order_faults):
    dataset = estate.create()
    with transaction.atomic():
        locks.transaction_lock(Lock.NAME, "x")
        locks.lock_dataset(dataset.id)
    with locks.session_lock(Lock.SYNC, dataset.id), transaction.atomic():
        locks.transaction_lock(Lock.DECISIONS)

    assert [fault.split(" while")[0] for fault in lock_order_faults] == [
        "Waited for dataset",
        "Waited for decisions",
    ]
    lock_order_faults.clear()


def test_trying_a_lock_or_taking_it_again_is_in_order(estate, lock_order_faults):
    with transaction.atomic():
        locks.transaction_lock(Lock.DECISIONS)
        locks.transaction_lock(Lock.FINDINGS)
        locks.transaction_lock(Lock.DECISIONS)
        assert locks.try_transaction_lock(Lock.NAME, "x")
    with transaction.atomic():
        locks.transaction_lock(Lock.SETUP)

    assert not lock_order_faults


def test_registering_a_dropped_table_does_not_deadlock_with_its_undrop(estate):
    engine = Engine(estate)
    file = ok(engine.create())["metadata-location"]
    dataset = Dataset.objects.get(name="flights")
    ok(engine.send("DELETE", table()))

    with transaction.atomic():
        locks.lock_dataset(dataset.id)  # An undrop's first step.
        registering = apart(engine.register, file, "flights")
        wait_for_a_blocked_query()
        undrop_object(dataset.id, actor=estate.app)

    assert error(registering.result()) == (409, "AlreadyExists")
    assert engine.names() == ["flights"]


def test_a_view_takes_its_name_before_its_warehouse(estate, lock_order_faults):
    body = {"name": "report", "schema": SCHEMA, "view-version": VERSION}
    ok(Engine(estate).send("POST", "namespaces/default/views", body, key=str(uuid4())))

    assert not lock_order_faults
