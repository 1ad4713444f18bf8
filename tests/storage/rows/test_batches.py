"""Rows are cut by what they take once decoded, however a file packs them."""

import io
import random
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.errors import BadRequest, OverLimit
from storage.rows import arrow_messages, parquet_reader
from storage.rows.batches import BATCH_BYTES, MIB, rebatch, row_sizes
from storage.rows.codec import from_records, read_records
from storage.rows.exports import CHUNK_BYTES, FORMATS, export
from storage.rows.formats import read_body, split_lines
from storage.rows.parquet_reader import WORST_BATCH_BYTES, ParquetReader
from tests.storage.rows.examples import list_of, seeded, shape_of, tables

PARQUET, ARROW = "application/vnd.apache.parquet", "application/vnd.apache.arrow.stream"
LONG = "x" * MIB
CODINGS = {
    "plain": lambda texts: texts,
    "large": lambda texts: texts.cast(pa.large_string()),
    "dictionary": pc.dictionary_encode,
    "runs": pc.run_end_encode,
    "view": lambda texts: texts.cast(pa.string_view()),
}
NESTINGS = {
    "none": lambda values: values,
    "struct": lambda values: pa.StructArray.from_arrays([values], ["a"]),
    "list": lambda values: pa.ListArray.from_arrays(range(len(values) + 1), values),
    "fixed": lambda values: pa.FixedSizeListArray.from_arrays(values, 1),
    "view": lambda values: pa.ListViewArray.from_arrays(
        pa.array(range(len(values)), pa.int32()), pa.array([1] * len(values), pa.int32()), values
    ),
}


def repeated(text, rows):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, rows), [text])


def parquet(values, **options):
    options = {"compression": "zstd", "store_schema": False} | options
    pq.write_table(pa.table({"x": values}), file := io.BytesIO(), **options)
    return file


def arrow(batches, new=pa.ipc.new_stream, **options):
    with new(
        file := io.BytesIO(), batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as w:
        for batch in batches:
            w.write_batch(batch)
    return file


def most_held(batches):
    """The rows, and the most that Arrow held for any batch."""
    before, rows, most = pa.total_allocated_bytes(), 0, 0
    for batch in batches:
        rows, most = rows + len(batch), max(most, pa.total_allocated_bytes() - before)
    return rows, most


@seeded(150)
@given(
    st.lists(st.none() | st.text("aé", max_size=20), min_size=1, max_size=12),
    st.sampled_from(list(CODINGS)),
    st.lists(st.sampled_from(list(NESTINGS)), max_size=2),
    st.integers(0, 5),
)
def test_a_rows_size_is_that_of_its_decoded_values(texts, coding, nestings, start):
    values = CODINGS[coding](pa.array(texts, pa.string()))
    for name in nestings:
        values = NESTINGS[name](values)
    offsets = 4 + 4 * sum(name not in ("none", "struct") for name in nestings)
    expected = [len((text or "").encode()) + offsets for text in texts[start:]]
    assert row_sizes(pa.record_batch({"x": values})[start:]).to_pylist() == expected


@seeded(60)
@given(tables(), st.integers(1, 4), st.integers(1, 200))
def test_cutting_and_joining_keeps_every_row_and_both_bounds(example, max_rows, max_bytes):
    table = from_records(example[1], example[0])
    pieces = list(rebatch(table.to_batches(2), max_rows, max_bytes))
    assert repr(pa.Table.from_batches(pieces, table.schema).to_pylist()) == repr(table.to_pylist())
    for piece in pieces:
        assert len(piece) <= max_rows
        assert len(piece) == 1 or min(piece.nbytes, sum(row_sizes(piece).to_pylist())) <= max_bytes


def skewed(rows):
    return pa.DictionaryArray.from_arrays([0] * 5000 + [1] * rows + [0] * 50_000, ["", LONG])


SMALL_PAGES = {"use_dictionary": False, "write_batch_size": 1}
PACKED = {
    "dictionary": lambda: parquet(repeated(LONG, 120)),
    "typed as a dictionary": lambda: parquet(repeated(LONG, 120), store_schema=True),
    "dictionary, after short rows": lambda: parquet(skewed(120)),
    "dictionary, after nulls": lambda: parquet(
        pa.DictionaryArray.from_arrays([None] * 100 + [0] * 120, [LONG])
    ),
    "plain, after short rows": lambda: parquet(skewed(120).cast(pa.string()), **SMALL_PAGES),
    "shared prefixes": lambda: parquet(
        pa.repeat(LONG, 120), use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
    "lists": lambda: parquet(
        pa.ListArray.from_arrays([*range(0, 121, 4), *[120] * 9000], repeated(LONG, 120))
    ),
    "struct": lambda: parquet(NESTINGS["struct"](skewed(120))),
    "fixed": lambda: parquet(pa.repeat(pa.scalar(b"x" * 4096, pa.binary(4096)), 30_000)),
}


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("name", PACKED)
def test_parquet_that_unpacks_to_120_mib_is_read_a_little_at_a_time(name, remote):
    source = ParquetReader(PACKED[name](), remote=remote)
    rows, most = most_held(source.batches())
    assert rows == source.metadata.num_rows
    assert most < 2.5 * WORST_BATCH_BYTES


@pytest.mark.parametrize("coding", ["dictionary", "runs"])
def test_an_arrow_body_that_repeats_a_value_is_decoded_a_little_at_a_time(coding):
    runs = pa.RunEndEncodedArray.from_arrays([60], [LONG])
    body = arrow([pa.record_batch({"x": runs if coding == "runs" else repeated(LONG, 60)})])
    rows, most = most_held(read_body(body, ARROW, shape_of(x="string")))
    assert (rows, most < 4 * BATCH_BYTES) == (60, True)


@pytest.mark.parametrize("form", ["text/csv", "application/jsonl", ARROW, PARQUET, "records"])
def test_columns_that_a_body_leaves_out_count_towards_a_batch(form):
    shape = shape_of(x="long", **{f"c{n}": "fixed[4096]" for n in range(5)})
    given = pa.record_batch({"x": pa.repeat(1, 2000)})
    bodies = {
        "text/csv": io.BytesIO(b"x\n" + b"1\n" * 2000),
        "application/jsonl": io.BytesIO(b'{"x":1}\n' * 2000),
        ARROW: arrow([given]),
        PARQUET: parquet(given["x"]),
    }
    records = read_records(given.to_pylist(), shape)
    batches = list(read_body(bodies[form], form, shape) if form in bodies else records)
    assert sum(map(len, batches)) == 2000
    assert max(batch.nbytes for batch in batches) < 1.1 * BATCH_BYTES


def test_one_row_that_repeats_a_value_is_refused_before_it_is_decoded():
    shape = shape_of(x=list_of("string"))
    values = pa.ListArray.from_arrays([0, 1, 301], repeated(LONG, 301))
    with pytest.raises(OverLimit, match=r"Row 2 holds 314,57\d,\d+ bytes\. A row is at most 64"):
        read_body(arrow([pa.record_batch({"x": values})]), ARROW, shape).read_all()
    with pytest.raises(OverLimit, match=r"A row of column 'x.list.element' unpacks to 314,"):
        read_body(parquet(values), PARQUET, shape).read_all()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_parquet_page_is_measured_by_its_own_header(version, monkeypatch):
    texts = [f"{n:01000}" for n in range(3000)]
    file = parquet(texts, use_dictionary=False, data_page_size=2**30, data_page_version=version)
    [group] = ParquetReader(file).row_groups()
    [page] = group.chunks[0].pages(file)
    assert (page.values, page.unpacked_bytes // 1000) == (3000, 3012)
    monkeypatch.setattr(parquet_reader, "MAX_UNPACKED_AT_ONCE", page.unpacked_bytes)
    assert len(read_body(file, PARQUET, shape_of(x="string")).read_all()) == 3000
    monkeypatch.setattr(parquet_reader, "MAX_UNPACKED_AT_ONCE", page.unpacked_bytes - 1)
    with pytest.raises(OverLimit, match="pages of column 'x'"):
        read_body(file, PARQUET, shape_of(x="string")).read_all()


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("compression", [None, "zstd", "lz4"])
@pytest.mark.parametrize("coding", ["plain", "dictionary"])
def test_an_arrow_batch_is_measured_before_it_is_unpacked(new, compression, coding, monkeypatch):
    batch = pa.record_batch({"x": CODINGS[coding](pa.array([LONG]))})
    body = arrow([batch] * 3, new, compression=compression)
    monkeypatch.setattr(arrow_messages, "MAX_UNPACKED_AT_ONCE", MIB + 1000)
    assert len(read_body(body, ARROW, shape_of(x="string")).read_all()) == 3
    monkeypatch.setattr(arrow_messages, "MAX_UNPACKED_AT_ONCE", MIB)
    with pytest.raises(OverLimit, match=r"A record batch unpacks to 1,048,\d+ bytes"):
        read_body(body, ARROW, shape_of(x="string"))


@pytest.mark.parametrize("form", ["parquet", "stream", "file"])
def test_damage_anywhere_in_a_body_is_read_or_refused(form):
    rng, values = random.Random(form), pa.array([["a", "b"], None, ["a"]] * 5)
    new = pa.ipc.new_file if form == "file" else pa.ipc.new_stream
    body = arrow([pa.record_batch({"x": values})], new, compression="zstd")
    whole, kind = (parquet(values), PARQUET) if form == "parquet" else (body, ARROW)
    read = 0
    for _ in range(400):
        damaged = bytearray(whole.getvalue())
        damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 127, 128, 255])
        with suppress(BadRequest):
            read_body(io.BytesIO(damaged), kind, shape_of(x=list_of("string"))).read_all()
            read += 1
    assert 0 < read < 400


@seeded(200)
@given(st.lists(st.text("a\r\n", max_size=5)))
def test_lines_are_the_same_wherever_the_text_is_cut(texts):
    assert list(split_lines(texts)) == io.StringIO("".join(texts), newline="").readlines()


@pytest.mark.parametrize("name", FORMATS)
def test_an_export_comes_in_small_chunks(name):
    rng = random.Random(0)
    batch = pa.record_batch({"x": [rng.randbytes(MIB // 2).hex() for _ in range(4)]})
    sizes = [len(chunk) for chunk in export(batch.schema, [batch], name)]
    assert max(sizes) <= CHUNK_BYTES < sum(sizes) / 2
