"""The order of the build, chosen so that the next start can finish one that was cut short.

The intent comes first, then the catalog and the bucket, whose steps can be repeated. The index
comes last, in one transaction: until that commits there is no installation.
"""

from collections.abc import Callable

from django.db import transaction
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from carbon.demo import index, intent, lake, plan, preflight, takeover
from carbon.home import Logins


def build(hand_over: Callable[[Logins], None]) -> None:
    """The logins are handed over before the commit."""
    preflight.require_vacant_index()
    if not intent.is_recorded():
        preflight.require_vacant_lake()
        intent.record()

    datasets = plan.datasets()
    planned = plan.tables(datasets)
    columns = ("Building the demo estate", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, refresh_per_second=4) as progress:
        task = progress.add_task("", total=len(planned))
        warehouses = lake.create_warehouses()
        tables = lake.write_tables(planned, warehouses, lambda: progress.advance(task))
        lake.leave_loose_objects()

    with transaction.atomic():
        index.fill(datasets, warehouses, tables)
        takeover.govern(datasets, tables)
        hand_over(takeover.create_logins())
