"""The public Python API for reading and writing rows. It may grow, but never changes."""

from governance.door.handle import Handle, Rows, open_dataset
from governance.door.reads import Answer, Page, Stream
from governance.door.writes import Written
from governance.refusals import Refusal, as_refusal
from storage.errors import StorageError
from storage.rows.codec import to_records
from storage.rows.shape import Shape

__all__ = [
    "Answer",
    "Handle",
    "Page",
    "Refusal",
    "Rows",
    "Shape",
    "StorageError",
    "Stream",
    "Written",
    "as_refusal",
    "open_dataset",
    "to_records",
]
