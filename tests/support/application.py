"""What docs/reference/typescript-client.md tells an application to do."""

import re
from pathlib import Path

import psycopg
from psycopg.rows import dict_row

GUIDE = Path(__file__).parents[2] / "docs/reference/typescript-client.md"


def facts_by_the_guide(database, dataset_id):
    [query] = re.findall(r"-- facts\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    with psycopg.RawCursor(database, row_factory=dict_row) as cursor:
        return cursor.execute(query, [dataset_id]).fetchone() | {"id": str(dataset_id)}
