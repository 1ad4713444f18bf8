"""Each stated limit, just under and just over, on a real server whose memory is capped.

Rates and shares of the server are tried in `tests/security/test_limits.py` and beside this file.
"""

import io
import json
import zipfile
from functools import partial
from itertools import chain, repeat
from urllib.parse import quote
from uuid import uuid4

import openpyxl
import pyarrow as pa
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from benchmarks import memory
from benchmarks.memory import ARROW, CSV, JSON_LINES, MIB, PARQUET, as_arrow, as_parquet, succeeded
from governance.access.tokens import issue_token
from governance.models import Catalog, Principal

pytestmark = pytest.mark.exhaustive

LIMITS = {}
SUBSTRATES = ("iceberg", "postgres")


def limit(under, status, words, *, over=None, **variants):
    """Registers an attempt that takes a size. It must pass at `under`, and fail at `over`."""

    def register(attempt):
        [(name, values)] = variants.items() or [(None, [None])]
        for value in values:
            case = partial(attempt, **{name: value}) if name else attempt
            key = attempt.__name__ + (f"-{value}" if name else "")
            LIMITS[key] = case, under, over or under + 1, status, words
        return attempt

    return register


@pytest.fixture
def server(estate, request):
    # To write a row of 64 MiB as JSON, orjson reserves a GiB that it hardly touches.
    cap = memory.CAP_BYTES + (1024 * MIB if "[row-" in request.node.name else 0)
    token = issue_token(estate.app, "web", actor=estate.owner)
    with memory.capped_server(token, "east", cap) as web:
        yield web


def post(server, path, document):
    return server.send(path, json.dumps(document).encode())


def filler(size, unit=b"x"):
    """So many bytes, in pieces. The last unit may be cut."""
    piece = unit * (MIB // len(unit))
    return chain(repeat(piece, size // len(piece)), [piece[: size % len(piece)]])


def iceberg(path):
    return f"/iceberg/v1/{Catalog.objects.get(workspace__slug='east').id}/{path}"


def nested(depth, inner, wrap):
    for level in range(depth):
        inner = wrap(level, inner)
    return inner


def filled(server, rows):
    succeeded(server.send(f"{(table := server.create())}/rows", as_parquet(rows), PARQUET))
    return table


def numbers(count):
    return pa.table({"x": pa.arange(0, count).cast(pa.string())})


# Requests


@limit(16 * MIB, 413, "16 MiB", columns=[1, 1000])
def json_body(server, size, columns):
    table = server.create(**{f"c{n}": "long" for n in range(columns)})
    rows = [{"c0": 1}] * (1_000_000 if columns == 1 else 50_000)
    return server.send(f"{table}/rows", json.dumps({"rows": rows}).encode().ljust(size))


@limit(16 * MIB, 413, "16")
def iceberg_body(server, size):
    return server.send(iceberg("namespaces"), b'{"namespace": ["n"]}'.ljust(size))


@limit(1024 * MIB, 413, "1024 MiB")
def other_body(server, size):
    with memory.in_file([b"x\n"], filler(size - 2, b"x" * 9999 + b"\n")) as body:
        return server.send(f"{server.create()}/rows", body, CSV)


@limit(128 * MIB, 413, "Send it with a Content-Length")
def chunked_lines(server, size):
    chunks = chain([b"x\n"], filler(size - 2, b"x" * 9999 + b"\n"))
    return server.send(f"{server.create()}/rows", chunks, CSV)


@limit(200, 400, "at most 200 deep")
def json_nesting(server, depth):
    unused = nested(depth - 1, 0, lambda _, inner: [inner])
    return post(server, iceberg("namespaces"), {"namespace": ["n"], "unused": unused})


@limit(16, 400, "16")
def namespace_levels(server, depth):
    levels = [f"n{depth}"] * depth
    answers = [
        post(server, iceberg("namespaces"), {"namespace": levels[: n + 1]}) for n in range(depth)
    ]
    return answers[-1]


@limit(50, 400, "50 deep")
def iceberg_type_nesting(server, depth):
    def listed(level, inner):
        return {
            "type": "list",
            "element-id": level + 2,
            "element": inner,
            "element-required": False,
        }

    # The schema's own struct is the first level.
    field = {"id": 1, "name": "x", "required": False, "type": nested(depth - 1, "int", listed)}
    table = {"name": f"t{depth}", "schema": {"type": "struct", "fields": [field]}}
    return post(server, iceberg("namespaces/default/tables"), table)


@limit(32, 400, "at most 32 deep")
def view_nesting(server, depth):
    source = server.send(server.create()).json["name"]
    for level in range(depth):
        view = {"workspace": "east", "name": f"v{depth}_{level}", "kind": "view"}
        made = post(
            server, "/api/v1/objects", view | {"view_definition": f"SELECT x FROM {source}"}
        )
        if made.status != 201:
            return made
        source = view["name"]
    return server.sql(f"SELECT x FROM {source}")


@limit(1000, 400, "page_size")
def list_page(server, size):
    return server.send(f"/api/v1/objects?page_size={size}")


@limit(100, 400, "100", way=["transaction", "lease"])
def tables_at_once(server, count, way):
    tables = [server.send(server.create()).json for _ in range(count)]
    if way == "lease":
        ids = [each["id"] for each in tables]
        return post(server, "/api/v1/leases", {"privilege": "TABLE_READ_DATA", "objects": ids})
    change = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}
    names = [{"identifier": {"namespace": ["default"], "name": each["name"]}} for each in tables]
    changes = {"table-changes": [name | change for name in names]}
    return post(server, iceberg("transactions/commit"), changes)


@limit(1000, 413, "at most 1000 observations")
def observations(server, count):
    Principal.objects.filter(name="east-app").update(role="operator")
    read = {"port": "p", "dataset": str(uuid4()), "age_ms": 0, "authority": "flags"}
    read |= {"routed_to": "postgres", "served_from": "postgres"}
    batch = [read | {"id": str(uuid4())} for _ in range(count)]
    return post(server, "/api/v1/observations", {"observations": batch})


# The door


@limit(10_000, 400, "limit")
def page_rows(server, count):
    return server.send(f"{filled(server, numbers(count))}/rows?limit={count}")


@limit(8000, 400, "8")
def filter_length(server, length):
    text = "x = '" + "a" * (length - 6) + "'"
    return server.send(f"{server.create()}/rows?filter={quote(text)}")


@limit(10_000, 400, "10,000 groups")
def groups(server, count):
    return server.send(f"{filled(server, numbers(count))}/aggregate?group_by=x")


@limit(50, 400, "50 measures")
def measures(server, count):
    table = server.create(**{f"c{n}": "long" for n in range(count)})
    return server.send(f"{table}/aggregate?" + "&".join(f"measure=sum(c{n})" for n in range(count)))


@limit(15, 413, "over 16 MiB", over=16)
def aggregate_answer(server, mebibytes):
    rows = pa.table({"x": [str(n).ljust(MIB) for n in range(mebibytes)]})
    return server.send(f"{filled(server, rows)}/aggregate?group_by=x")


@limit(64 * MIB, 413, "64 MiB", media_type=[CSV, JSON_LINES])
def line(server, size, media_type):
    head, before, after = (b"x\n", b"", b"") if media_type == CSV else (b"", b'{"x":"', b'"}')
    body = head + before + b"x" * (size - len(before + after)) + after + b"\n"
    return server.send(f"{server.create()}/rows", body, media_type)


@limit(64 * MIB, 413, "A row is at most 64 MiB", backend=SUBSTRATES)
def row(server, size, backend):
    table = server.create(backend)
    written = server.send(f"{table}/rows", as_parquet(memory.repeated(size - 4, 2)), PARQUET)
    for read in ("rows", "stream?format=csv", "stream?format=arrow", "stream?format=parquet"):
        succeeded(server.send(f"{table}/{read}"))
    return written


@limit(255, 413, "The limit is 256 MiB", over=256, media_type=[PARQUET, ARROW])
def unpacked_at_once(server, mebibytes, media_type):
    rows = pa.table({"x": pa.repeat("x" * MIB, mebibytes)})
    one_page = partial(as_parquet, use_dictionary=False, data_page_size=2**30)
    body = one_page(rows) if media_type == PARQUET else as_arrow(rows)
    return server.send(f"{server.create()}/rows", body, media_type)


@limit(16 * 1024, 413, "over 16 GiB")
def unpacked_in_all(server, mebibytes):
    body = as_arrow(memory.repeated(MIB - 4, mebibytes))
    return server.send(f"{server.create()}/rows", body, ARROW)


# Uploads


@limit(1000 * MIB, 413, "1,000 MiB")
def upload_size(server, size):
    return server.upload(chain([b"name\n"], filler(size - 5, b"x" * 99_999 + b"\n")), "/preview")


@limit(100_000_000, 413, "100,000,000 rows")
def upload_rows(server, count):
    return server.upload([as_parquet(pa.table({"x": pa.repeat(pa.scalar(1, pa.int32()), count)}))])


@limit(1000, 413, "1,000 columns")
def upload_columns(server, count):
    return server.upload([",".join(f"c{n}" for n in range(count)).encode(), b"\n1" + b",1" * 999])


@limit(8, 413, "8 levels")
def upload_nesting(server, depth):
    return server.upload([json.dumps(nested(depth + 1, 1, lambda _, x: {"a": x})).encode()])


@limit(MIB, 413, "1,048,576 characters", form=["csv", "json", "parquet", "nested"])
def upload_value(server, length, form):
    text = "é" * length
    files = {"csv": f"name,n\n{text},1\n".encode(), "json": json.dumps({"x": text}).encode()}
    values = [[text]] if form == "nested" else [text]
    return server.upload([files.get(form) or as_parquet(pa.table({"x": values}))])


@limit(31, 413, "200 times", over=32)
def upload_packing(server, mebibytes):
    rows = pa.table({"x": pa.repeat("x" * MIB, mebibytes)})
    return server.upload([as_parquet(rows, use_dictionary=False)])


@limit(127, 413, "over 128 MiB", over=128)
def workbook_text(server, mebibytes):
    book = openpyxl.Workbook()
    book.active.append(["name"])
    book.active.append(["a"])
    book.save(small := io.BytesIO())
    texts = (b"<si><t>%s</t></si>" % (b"x" * 1008) for _ in range(mebibytes * 1024))
    strings = b'<sst xmlns="%s">%s</sst>' % (SHEET_MAIN_NS.encode(), b"".join(texts))
    listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    with zipfile.ZipFile(small) as source, zipfile.ZipFile(large := io.BytesIO(), "w") as target:
        for name in set(source.namelist()) - {"xl/sharedStrings.xml"}:
            target.writestr(name, source.read(name).replace(b"</Types>", listed.encode()))
        target.writestr("xl/sharedStrings.xml", strings)
    return server.upload([large.getvalue()])


# SQL


@limit(63, 422, "over 64 MiB", over=64)
def sql_answer(server, mebibytes):
    return server.sql(f"SELECT repeat('x', 1024) FROM range({mebibytes * 1024})")


@limit(100_000, 400, "100,000 characters")
def sql_text(server, length):
    return server.sql("SELECT '" + "a" * (length - 9) + "'")


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_admits_what_is_just_under_it_and_refuses_what_is_just_over(server, name):
    attempt, under, over, status, words = LIMITS[name]
    admitted = attempt(server, under)
    assert admitted.status in (200, 201, 204), admitted.start[:500]
    refused = attempt(server, over)
    assert (refused.status, words in refused.start.decode()) == (status, True), refused.start[:500]
    succeeded(server.send("/api/v1/objects"))


@pytest.mark.parametrize("backend", SUBSTRATES)
def test_a_page_ends_at_sixteen_mebibytes(server, backend):
    for length, rows in ((MIB - 4, 16), (MIB - 3, 15)):
        table = server.create(backend)
        succeeded(server.send(f"{table}/rows", as_parquet(memory.repeated(length, 17)), PARQUET))
        page = server.send(f"{table}/rows").json
        assert (len(page["rows"]), bool(page["next"])) == (rows, True)


def test_a_list_of_the_catalog_is_cut_at_a_thousand(server):
    for n in range(1000):  # beside `default`
        succeeded(post(server, iceberg("namespaces"), {"namespace": [f"n{n}"]}))
    for size in (1000, 1001):
        page = server.send(iceberg(f"namespaces?pageToken=&pageSize={size}")).json
        assert (len(page["namespaces"]), bool(page["next-page-token"])) == (1000, True)


def test_a_form_is_refused_past_two_and_a_half_mebibytes(server):
    form, size = "application/x-www-form-urlencoded", 5 * MIB // 2
    statuses = [server.send("/login/", b"a=".ljust(n, b"x"), form).status for n in (size, size + 1)]
    assert statuses == [403, 413]  # The first lacks only its CSRF token.


def test_an_sql_answer_is_cut_at_its_rows(server):
    for count in (100_000, 100_001):
        answer = server.sql(f"SELECT * FROM range({count})").json
        assert (len(answer["rows"]), answer["truncated"]) == (100_000, count > 100_000)


def test_a_query_is_stopped_at_its_time_and_its_memory(estate):
    token = issue_token(estate.app, "web", actor=estate.owner)
    with memory.capped_server(token, "east", CARBON_SQL_MEMORY_MB="1024") as server:
        text = "SELECT length(repeat('x', {}))"
        succeeded(server.sql(text.format(10 * MIB)))
        assert "1,024 MiB" in server.sql(text.format(1025 * MIB)).json["detail"]
    with memory.capped_server(token, "east", CARBON_SQL_SECONDS="10") as server:
        succeeded(server.sql("SELECT 1"))
        endless = "SELECT sum(hash(range)) FROM range(10e12::BIGINT)"
        assert "limit of 10 seconds" in server.sql(endless).json["detail"]


def test_chunks_that_never_end_are_given_up(server):
    answer = server.send(f"{server.create()}/rows", filler(4096 * MIB, b"x\n"), CSV)
    assert (answer.status, answer.json["code"]) == (413, "too-large")
    succeeded(server.send("/api/v1/objects"))


def test_a_table_can_be_made_from_more_text_than_a_query_may_answer(server):
    rows = "SELECT repeat('x', 20000) AS x FROM range(20000)"
    succeeded(server.sql(f"CREATE TABLE wide AS {rows}"))
    assert server.sql("SELECT count(*) FROM wide").json["rows"] == [[20_000]]


@pytest.mark.parametrize("name", memory.LOADS)
def test_memory_is_flat_at_ten_times_the_usual_size(server, name):
    usual, large = memory.peaks(name, server, 80)
    assert large < usual * memory.FLAT
