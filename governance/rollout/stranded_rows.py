"""Moves a native's stranded rows from `dataset_rows` to quarantine, and back as they were."""

from typing import Any
from uuid import UUID

from django.db import connection

from governance.estate.attach.whole_rows import WholeRows
from governance.estate.attachment import current_mode
from governance.models import Decision, QuarantinedRow

TABLE = QuarantinedRow._meta.db_table
COLUMNS = "id, dataset_id, transaction_id, position, data"

TAKEN = f"""
    WITH numbered AS (
        SELECT id, row_number() OVER (ORDER BY position) - 1 AS place
        FROM dataset_rows WHERE dataset_id = %(dataset)s
    ), strays AS (
        SELECT id AS stray, verdict
        FROM numbered JOIN unnest(%(places)s::bigint[], %(verdicts)s::text[]) AS s (place, verdict)
        USING (place)
    ), taken AS (
        DELETE FROM dataset_rows USING strays WHERE id = stray RETURNING {COLUMNS}, verdict
    )
"""
TAKE = f"""
    {TAKEN}
    INSERT INTO {TABLE} ({COLUMNS}, verdict, decision_id) SELECT *, %(decision)s FROM taken
"""
# One statement, so that the originals are read as they were before the delete.
TAKE_WHOLE = f"""
    {TAKEN}
    INSERT INTO {TABLE} ({COLUMNS}, verdict, original, decision_id)
    SELECT *, %(decision)s FROM taken LEFT JOIN ({{originals}}) AS originals USING (id)
"""

PUT_BACK = f"""
    WITH freed AS (DELETE FROM {TABLE} WHERE decision_id = %s RETURNING {COLUMNS})
    INSERT INTO dataset_rows ({COLUMNS}) SELECT * FROM freed
"""


def take(dataset_id: UUID, strays: dict[str, list[int]], decision: Decision) -> int:
    """Quarantines the rows at these places in the order written. The caller has locked them."""
    params: dict[str, Any] = {
        "dataset": dataset_id,
        "places": [place for places in strays.values() for place in places],
        "verdicts": [verdict for verdict, places in strays.items() for _ in places],
        "decision": decision.id,
    }
    statement = TAKE_WHOLE.format(originals=WholeRows().query()) if current_mode() else TAKE
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return int(cursor.rowcount)


def put_back(decision: Decision) -> int:
    """Restores them. One with no original is from Carbon's own table, or an earlier release."""
    whole, restored = decision.quarantined_rows.filter(original__isnull=False), 0
    if whole.exists():
        WholeRows().insert(whole)
        restored, _ = whole.delete()
    with connection.cursor() as cursor:
        cursor.execute(PUT_BACK, [decision.id])
        return restored + int(cursor.rowcount)
