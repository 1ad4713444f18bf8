"""A page is bounded in bytes, and costs the same however many came before it."""

import random

import pytest

from governance.datasets.commits import table_of
from governance.door import reads
from governance.estate import cursors
from storage.objects import open_store

SUBSTRATES = ("iceberg", "postgres")


def pages_of(handle, **options):
    page = handle.read(**options)
    yield page.rows
    while page.next:
        page = handle.read(cursor=page.next, **options)
        yield page.rows


@pytest.mark.parametrize("substrate", SUBSTRATES)
def test_a_page_ends_at_its_bytes_and_holds_at_least_one_row(estate, substrate, monkeypatch):
    monkeypatch.setattr(reads, "MAX_PAGE_BYTES", 1000)
    handle = estate.open(estate.create(storage_backend=substrate))
    # A row takes 12 bytes besides its text.
    lengths = [488, 488, 488, 489, 5000, 1, 1]
    handle.append([{"id": n, "tail": "x" * length} for n, length in enumerate(lengths)])
    found = [page["id"].to_pylist() for page in pages_of(handle)]
    assert found == [[0, 1], [2], [3], [4], [5, 6]]
    assert [len(page) for page in pages_of(handle, columns=["id"])] == [7]


def test_rows_of_any_length_come_whole_from_postgresql(estate, monkeypatch):
    monkeypatch.setattr(cursors, "PIECES_A_FETCH", 3)
    rng, handle = random.Random(1), estate.open(estate.create(storage_backend="postgres"))
    lengths = [*range(4060, 4080), *(rng.choice([0, 9, 5000, 30_000]) for _ in range(40))]
    rows = [{"id": n, "tail": "\n" + "é" * (n % 2) + "x" * size} for n, size in enumerate(lengths)]
    handle.append(rows)
    for limit in (7, 1000):
        assert [row for page in pages_of(handle, limit=limit) for row in page.to_pylist()] == rows


def test_a_filtered_page_does_not_open_the_files_of_earlier_pages(estate):
    dataset = estate.create()
    handle, store = estate.open(dataset), open_store()
    data = f"{table_of(dataset).loaded.location}/data"
    handle.append([{"id": n, "tail": "ab"[n % 2]} for n in range(6)])
    earlier = [store.location(each.key) for each in store.list(data)]
    handle.append([{"id": n, "tail": "ab"[n % 2]} for n in range(6, 16)])

    pages = pages_of(handle, where="tail = 'b'", limit=4)
    assert next(pages)["id"].to_pylist() == [1, 3, 5, 7]
    store.delete(earlier)
    assert [page["id"].to_pylist() for page in pages] == [[9, 11, 13, 15]]
