"""Estimates how much a decision's guards will read, in rows, from the database's records alone."""

from django.db.models import QuerySet, Sum

from governance.estate.rows import count_up_to
from governance.models import Binding, Dataset

# Guards that cost more than this, which is about a second, run in the worker.
MAX_IN_REQUEST = 100_000
UNBOUNDED = MAX_IN_REQUEST + 1
# Loading one table from the catalog.
TABLE = 500
# Looking for one object in the bucket.
OBJECT = 100
# Of a dataset's size, what counts as one row. A few rows can be very wide.
ROW_BYTES = 200


def of_tables(datasets: QuerySet[Dataset]) -> int:
    """Loading the table of each."""
    return TABLE * datasets[: UNBOUNDED // TABLE + 1].count()


def of_every_table() -> int:
    return TABLE * (1 + Binding.objects.count())


def of_rows(datasets: QuerySet[Dataset]) -> int:
    """Reading both sides of each. Another writer may not keep `row_count`, so rows are counted."""
    in_postgres = count_up_to(UNBOUNDED, datasets)
    stated = datasets.aggregate(rows=Sum("row_count", default=0), size=Sum("size_bytes", default=0))
    in_iceberg = max(stated["rows"], stated["size"] // ROW_BYTES)
    return of_tables(datasets) + in_postgres + int(in_iceberg)
