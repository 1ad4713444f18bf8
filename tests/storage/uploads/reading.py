import io
from types import SimpleNamespace

from storage.rows.codec import to_records
from storage.uploads.files import examine
from storage.uploads.options import Options


def read(content, **options):
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    reading = examine(file, Options(**options))
    rows = to_records(reading.rows().read_all())
    assert len(rows) == reading.row_count
    types = {column.name: column.type for column in reading.shape.columns}
    return SimpleNamespace(rows=rows, types=types, notes=" ".join(reading.notes))
