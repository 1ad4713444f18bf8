"""A verified mirror against a plain copy, and the sync's peak memory as the dataset grows."""

import argparse
from typing import Any
from uuid import UUID, uuid4

from benchmarks.harness import attach, figure, installation, medians, peak_megabytes, ratio

COLUMNS = [
    {"name": "id", "type": "long"},
    {"name": "tail", "type": "string"},
    {"name": "origin", "type": "string"},
    {"name": "fuel", "type": "double"},
    {"name": "seats", "type": "int"},
    {"name": "on_time", "type": "boolean"},
]
FILL = """
    INSERT INTO dataset_rows (dataset_id, data)
    SELECT %s, jsonb_build_object(
        'id', n, 'tail', 'N' || n %% 9973, 'origin', left(md5(n::text), 12),
        'fuel', n %% 7919 / 8.0, 'seats', n %% 400, 'on_time', n %% 3 = 0)
    FROM generate_series(1, %s) n
"""


def table(substrate: str, rows: int = 0) -> Any:
    from django.db import connection

    from governance.gate.births import NewObject, create_object
    from governance.models import Principal
    from storage.rows.shape import Shape

    shape = Shape.parse(COLUMNS, ["id"])
    new = NewObject(workspace="bench", name=uuid4().hex, shape=shape, storage_backend=substrate)
    dataset = create_object(new, actor=Principal.objects.get(name="bench-app"))
    with connection.cursor() as cursor:
        cursor.execute(FILL, [dataset.id, rows])
        cursor.execute("VACUUM ANALYZE dataset_rows")
    return dataset


def verified_copy(dataset_id: UUID) -> None:
    from governance.door.mirror.sync import sync

    sync(dataset_id, recopy=True)


def plain_copy(source: Any, target: Any) -> None:
    """Fetch, `from_pylist` and append. It checks nothing."""
    import psycopg
    import pyarrow as pa
    from django.conf import settings

    from governance.datasets.commits import table_of

    with psycopg.connect(settings.DATABASE_URL) as database:
        rows = database.execute("SELECT data FROM dataset_rows WHERE dataset_id = %s", [source.id])
        records = [data for (data,) in rows.fetchall()]
    iceberg = table_of(target)
    iceberg.append(pa.Table.from_pylist(records, iceberg.shape.arrow).to_reader(), {})


def main(small: int, large: int) -> None:
    from governance.datasets.commits import table_of
    from governance.models import Dataset

    source, target = table("postgres", small), table("iceberg")
    # Before the plain copy swells this process: a child starts with its parent's peak.
    peaks = [peak_megabytes(__spec__.name, "--copy", str(source.id))]
    if large:
        peaks.append(peak_megabytes(__spec__.name, "--copy", str(table("postgres", large).id)))
        figure(f"Peak memory, {small:,} rows", peaks[0], "MB")
        figure(f"Peak memory, {large:,} rows", peaks[1], "MB")
        ratio("Growth of peak memory", peaks[1] / peaks[0], at_most=1.5)

    contenders = {
        "Plain copy": lambda: plain_copy(source, target),
        "Verified mirror": lambda: verified_copy(source.id),
    }
    took = medians(contenders, rounds=3)
    assert table_of(Dataset.objects.get(id=source.id)).row_count == small
    for name, seconds in took.items():
        figure(f"{name} of {small:,} rows", small / seconds, "rows/s")
    ratio(
        "The mirror's rate against plain",
        took["Plain copy"] / took["Verified mirror"],
        at_least=1.8,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=1_000_000)
    parser.add_argument("--large", type=int, default=10_000_000, help="0 leaves it out")
    parser.add_argument("--copy", type=UUID, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.copy:
        attach()
        verified_copy(options.copy)
    else:
        with installation():
            main(options.small, options.large)
