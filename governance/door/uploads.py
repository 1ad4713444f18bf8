"""A table born from a file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

from governance.datasets import placement
from governance.door.filled import create_filled
from governance.gate.births import NewObject, birthplace
from governance.models import Dataset, Principal
from governance.refusals import Invalid, TooLarge
from storage.catalog import Json
from storage.errors import BadRequest
from storage.rows.codec import to_records
from storage.rows.compare import key_faults
from storage.rows.shape import Shape
from storage.uploads.files import examine
from storage.uploads.options import NeedsOption, Options, OverLimit, Reading

PRODUCER = "upload"
FIRST_ROWS = 20


def upload(
    file: BinaryIO,
    new: NewObject,
    options: Options,
    *,
    identity: Sequence[str] = (),
    actor: Principal,
) -> tuple[Dataset, Reading]:
    """The table exists with all of the file's rows afterwards, or not at all."""
    placement.check_name(new.name)
    reading = preview(file, new, options, actor=actor)
    try:
        shape = Shape.parse(reading.shape.to_json()["columns"], identity)
    except BadRequest as error:
        raise Invalid(str(error), field="identity") from None
    with _refusing():
        _require_unique(reading, shape)
        born = replace(new, shape=shape, producer=PRODUCER)
        return create_filled(born, reading.rows(), actor=actor), reading


def preview(file: BinaryIO, new: NewObject, options: Options, *, actor: Principal) -> Reading:
    """Reads the whole file, so only for one who could create the table. The name is not used."""
    birthplace(new, actor=actor)
    with _refusing():
        return examine(file, options)


def first_rows(reading: Reading) -> list[Json]:
    with _refusing():
        first = next(reading.batches(), None)
    return [] if first is None else to_records(first.slice(0, FIRST_ROWS))


def _require_unique(reading: Reading, shape: Shape) -> None:
    if shape.identity and (repeated := key_faults(reading.rows(), shape)[1]):
        raise Invalid(
            f"{repeated:,} rows share their {', '.join(shape.identity)} with another row. "
            "Remove the repeats, or choose columns that tell every row apart.",
            field="identity",
        )


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except OverLimit as error:
        raise TooLarge(str(error), field="file") from None
    except BadRequest as error:
        field = error.option if isinstance(error, NeedsOption) else "file"
        raise Invalid(str(error), field=field) from None
