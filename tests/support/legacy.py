"""Datasets as an older application leaves them, and short ways to count and decide."""

import json

from governance.census import runs
from governance.decisions.approval import approve
from governance.decisions.kind import parse
from governance.decisions.proposals import propose, propose_undo
from governance.models import Dataset, Finding, Principal
from tests.support.estate import sql


def legacy_native(estate, in_iceberg, in_postgres, *, name="native", **options):
    """Sealed, but declared postgres."""
    dataset = estate.create(name, **options)
    written = estate.append(dataset, in_iceberg)
    sql("UPDATE datasets SET storage_backend = 'postgres' WHERE id = %s", dataset.id)
    for row in in_postgres:
        sql(
            "INSERT INTO dataset_rows (dataset_id, transaction_id, data) VALUES (%s, %s, %s)",
            *(dataset.id, written.transaction_id, json.dumps(row)),
        )
    return Dataset.objects.with_related().get(id=dataset.id)


def mirror_of(estate, rows, *, name="mirror", **options):
    """Caught up, by a sync that was not Carbon's."""
    dataset = legacy_native(estate, rows, rows, name=name, **options)
    dataset.transactions.update(metadata={})
    return dataset


def unsealed_write(dataset, rows=(), *, after="0 s"):
    """As an application commits one that does not know that the dataset has left PostgreSQL."""
    [(transaction_id,)] = sql(
        "INSERT INTO dataset_transactions (dataset_id, status, committed_at)"
        " VALUES (%s, 'committed', clock_timestamp() + %s::interval) RETURNING id",
        *(dataset.id, after),
    )
    for row in rows:
        sql(
            "INSERT INTO dataset_rows (dataset_id, transaction_id, data) VALUES (%s, %s, %s)",
            *(dataset.id, transaction_id, json.dumps(row)),
        )


def census():
    taken = runs.queue("request", Principal.system(), send=False)
    runs.run_censuses()
    taken.refresh_from_db()
    assert taken.state != "failed"
    return taken


def open_findings():
    census()
    return set(Finding.objects.filter(state="open").values_list("kind", "subject"))


def proposal(estate, kind, *, actor=None, **params):
    return propose(parse(kind, params), "A reason.", actor=actor or estate.operator)


def decide(estate, kind, **params):
    return approve(proposal(estate, kind, **params), actor=estate.owner)


def undo(estate, decision):
    decision.refresh_from_db()
    return approve(propose_undo(decision, "Undo.", actor=estate.operator), actor=estate.owner)
