"""Reads the first rows of PostgreSQL datasets as the door would, to see which can be read.

It also finds the large datasets whose keys have no index.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from governance.estate.attach.expected import ROWS
from governance.estate.attach.fit import Fit, Note
from governance.estate.attach.translation import ColumnTranslation
from governance.estate.attach.views import Views
from governance.estate.key_indexes import INDEXED_FROM_ROWS, INDEXES, MAX_INDEXES, KeyIndex
from storage.errors import BadRequest, BadValue
from storage.messages import _
from storage.rows.shape import Shape
from storage.rows.stored_rows import read_stored

MAX_DATASETS = 500
MAX_ROWS = 200
MAX_BYTES = 1024 * 1024  # of each dataset

_DATASETS = """
    SELECT id, name, schema, count(*) OVER () FROM carbon.datasets d
    WHERE status <> 'deleted' AND kind = 'table' AND storage_backend = 'postgres'
    ORDER BY id LIMIT %s
"""
_ROWS = """
    SELECT line FROM (
        SELECT line, sum(length(line)) OVER (ROWS UNBOUNDED PRECEDING) - length(line) AS before
        FROM (SELECT data::text AS line FROM carbon.dataset_rows WHERE dataset_id = %s LIMIT %s) r
    ) counted WHERE before < %s
"""
_LARGE_WITH_KEYS = """
    SELECT id, schema FROM carbon.datasets d
    WHERE status <> 'deleted' AND kind = 'table' AND storage_backend = 'postgres'
      AND schema -> 'identity' <> '[]'
      AND EXISTS (SELECT FROM carbon.dataset_rows WHERE dataset_id = d.id OFFSET %s)
    ORDER BY id LIMIT %s
"""
_NAMESAKES = """
    SELECT min(name), count(*) FROM carbon.datasets
    WHERE status <> 'deleted' AND kind <> 'volume' AND schema_id IS NOT NULL
    GROUP BY schema_id, name HAVING count(*) > 1 ORDER BY 1 LIMIT 20
"""


@dataclass
class Sample:
    # Of the tables that are declared `postgres`.
    datasets: int = 0
    sampled: int = 0
    readable: int = 0
    unreadable: list[Note] = field(default_factory=list)


def sample_rows(views: Views) -> Sample:
    sample = Sample()
    for dataset_id, name, shape, total in views.execute(_DATASETS, [MAX_DATASETS]):
        sample.datasets, sample.sampled = total, sample.sampled + 1
        if why := _obstacle(views, dataset_id, shape):
            sample.unreadable.append(Note(f"{name} ({dataset_id.hex[:8]})", why))
        else:
            sample.readable += 1
    return sample


def shared_names(views: Views) -> list[Note]:
    says = _("{count} datasets of one schema have this name, so SQL refuses it.")
    return [Note(name, says.format(count=count)) for name, count in views.execute(_NAMESAKES)]


def missing_key_indexes(views: Views, fit: Fit) -> Iterator[str]:
    """Yields SQL for the owner to run, since Carbon adds no index to the owner's table."""
    match = fit.matches[ROWS]
    # An index names the table's columns with no alias.
    columns = map(ColumnTranslation(match, fit.mapping).read, ("data", "dataset_id"))
    data, dataset = (each.replace('(t."', '("', 1) for each in columns)
    for dataset_id, shape in views.execute(_LARGE_WITH_KEYS, [INDEXED_FROM_ROWS - 1, MAX_INDEXES]):
        with suppress(BadRequest):  # `sample_rows` reports such columns.
            index = KeyIndex(dataset_id, Shape.from_json(shape))
            if not dict(views.execute(INDEXES, {"prefix": index.name})).get(index.name):
                yield index.definition(match.theirs.sql, data, dataset)


def _obstacle(views: Views, dataset_id: UUID, shape: Any) -> str | None:
    """Says why the rows cannot be read. It names no value, which the reader may not see."""
    lines = [line for (line,) in views.execute(_ROWS, [dataset_id, MAX_ROWS, MAX_BYTES])]
    if shape is None:
        says = _("Its columns are not listed, or have a type that `shapes.types` must name.")
        return says if lines else None
    try:
        read_stored(["\n".join(lines).encode()], Shape.from_json(shape)).read_all()
    except BadValue as error:
        if error.column:
            says = _("A row has a value that does not fit the column {column}.")
            return says.format(column=error.column)
        return _("A row does not fit its columns.")
    except BadRequest as error:
        return _("Its columns cannot be used: {error}.").format(error=error)
    return None
