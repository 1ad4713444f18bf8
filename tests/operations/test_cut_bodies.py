"""Half a request is never committed. The web server is the real one."""

import io
import json
import socket
import subprocess
from http.client import HTTPResponse
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from governance.access.tokens import issue_token
from governance.models import Dataset, IdempotentRequest, Principal
from tests.admin.factories import client_of
from tests.support.estate import SHAPE, everything, refusal

pytestmark = pytest.mark.slow

BEFORE = [{"id": 0, "tail": "kept"}]
ROWS = [{"id": n, "tail": "123456"} for n in (1, 2)]
FRAMINGS = ("length", "chunks")
SUBSTRATES = ("iceberg", "postgres")


def bodies():
    """For each format, a whole body and where a cut would leave the most plausible part."""
    table = pa.Table.from_pylist(ROWS, SHAPE.arrow)
    pq.write_table(table, parquet := io.BytesIO())
    with pa.ipc.new_stream(arrow := io.BytesIO(), table.schema) as writer:
        writer.write_table(table[:1])
        first_batch = arrow.tell()
        writer.write_table(table[1:])
    lines = [json.dumps(row).encode() + b"\n" for row in ROWS]
    return {
        "text/csv": (b"id,tail\n1,123456\n2,123456\n", -5),
        "application/x-ndjson": (b"".join(lines), len(lines[0])),
        "application/json": (json.dumps({"rows": ROWS}).encode(), -1),
        "application/vnd.apache.parquet": (parquet.getvalue(), -1),
        "application/vnd.apache.arrow.stream": (arrow.getvalue(), first_batch),
    }


def send(port, path, headers, body, framing, cut=None, method="POST"):
    """Stops sending at `cut`, and still listens, so that the server is known to have finished."""
    part = body[:cut]
    if framing == "length":
        headers = headers | {"Content-Length": len(body)}
    else:
        headers = headers | {"Transfer-Encoding": "chunked"}
        part = b"%x\r\n%s\r\n" % (len(part), part) if part else b""
        part += b"0\r\n\r\n" if cut is None else b""
    lines = [f"{method} {path} HTTP/1.1", f"Host: 127.0.0.1:{port}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    with socket.create_connection(("127.0.0.1", port), 120) as client:
        client.sendall("\r\n".join([*lines, "", ""]).encode() + part)
        if cut is not None:
            client.shutdown(socket.SHUT_WR)
        with HTTPResponse(client) as response:
            response.begin()
            return response.status


def bearer(principal, estate, media_type):
    token = issue_token(principal, "web", actor=estate.owner)
    return {"Authorization": f"Bearer {token}", "Content-Type": media_type}


def test_cut_rows_change_nothing_and_the_retry_under_the_same_key_works(estate, web):
    for substrate in SUBSTRATES:
        dataset = estate.create(substrate, storage_backend=substrate)
        path = f"/api/v1/objects/{dataset.id}/rows?mode=replace"
        for media_type, (body, cut) in bodies().items():
            for framing in FRAMINGS:
                case = f"{substrate} {media_type} {framing}"
                estate.open(dataset).replace(BEFORE)
                headers = bearer(estate.app, estate, media_type) | {"Idempotency-Key": case}

                for at in (0, cut):
                    assert send(web, path, headers, body, framing, at) == 400, case
                assert estate.read(dataset) == BEFORE, case

                assert send(web, path, headers, body, framing) == 201, case
                assert estate.read(dataset) == ROWS, case


def test_curl_that_gives_up_midway_replaces_nothing(estate, web, tmp_path):
    dataset = estate.create(storage_backend="postgres")
    estate.append(dataset, BEFORE)
    (big := tmp_path / "big.csv").write_text("id,tail\n" + "1,123456\n" * 50_000)
    headers = bearer(estate.app, estate, "text/csv") | {"Idempotency-Key": "k"}

    def curl(*options):
        command = ["curl", "--silent", "--fail", "--noproxy", "*", *options]
        command += [f"-H{name}: {value}" for name, value in headers.items()]
        url = f"http://127.0.0.1:{web}/api/v1/objects/{dataset.id}/rows"
        return subprocess.run([*command, f"{url}?mode=replace"], capture_output=True).returncode

    whole, chunked = ("--data-binary", f"@{big}"), "-HTransfer-Encoding: chunked"
    slowly = ("--limit-rate", "100k", "--max-time", "1")
    # The server has one thread, so its answer to this follows whatever it did with the last.
    assert send(web, "/healthz", {}, b"", "length", method="GET") == 200
    for options in (whole, (*whole, chunked)):
        assert curl(*slowly, *options) == 28
        assert send(web, "/healthz", {}, b"", "length", method="GET") == 200
        assert estate.read(dataset) == BEFORE
    assert curl(*whole, chunked, "--http2-prior-knowledge") == 22
    assert curl(*whole, chunked) == 0
    assert Dataset.objects.get().row_count == 50_000


def test_no_other_route_acts_on_part_of_a_body(estate, web):
    file = io.BytesIO(b"id,tail\n1,123456\n2,123456\n")
    file.name = "a.csv"
    upload = encode_multipart(BOUNDARY, {"workspace": "east", "name": "up", "file": file})
    namespaces = f"/iceberg/v1/{estate.east.catalogs.get().id}/namespaces"
    app, owner = (bearer(each, estate, "application/json") for each in (estate.app, estate.owner))
    app["Idempotency-Key"] = owner["Idempotency-Key"] = str(uuid4())
    as_upload = app | {"Content-Type": MULTIPART_CONTENT, "Idempotency-Key": "upload"}
    requests = [
        ("POST", "/api/v1/uploads", as_upload, upload, upload.rindex(b"3456"), 201),
        ("POST", namespaces, app, b'{"namespace": ["new"]}', -1, 200),
        ("PATCH", "/api/v1/principals/viewer", owner, b'{"role": "operator"}', -1, 200),
    ]
    before = everything()
    for method, path, headers, body, cut, _ in requests:
        for framing in FRAMINGS:
            for at in (0, cut):
                status = send(web, path, headers, body, framing, at, method)
                assert status == 400, (path, framing, at)
    assert (everything(), IdempotentRequest.objects.count()) == (before, 0)
    for method, path, headers, body, _, status in requests:
        assert send(web, path, headers, body, "chunks", method=method) == status, path


def test_the_console_acts_on_no_part_of_a_form(estate, web):
    client = client_of(estate.owner)
    path = f"/principals/{estate.viewer.id}/change/"
    client.get(path)
    headers = {
        "Cookie": "; ".join(f"{name}={each.value}" for name, each in client.cookies.items()),
        "X-CSRFToken": next(each.value for name, each in client.cookies.items() if "csrf" in name),
    }
    plain = headers | {"Content-Type": "application/x-www-form-urlencoded"}
    form = b"role=operator&is_active=on"
    parts = encode_multipart(BOUNDARY, {"role": "operator", "is_active": "on"})
    multipart = headers | {"Content-Type": MULTIPART_CONTENT}

    def viewer():
        return Principal.objects.values_list("role", "is_active").get(name="viewer")

    assert send(web, path, plain, form, "length", form.index(b"&")) == 400
    assert send(web, path, multipart, parts, "length", len(parts) // 2) == 400
    assert send(web, path, plain, form, "chunks") == 411
    assert viewer() == ("viewer", True)
    assert send(web, path, plain, form, "length") == 302
    assert viewer() == ("operator", True)


def test_chunked_rows_are_not_read_from_a_caller_who_may_not_write(estate, web):
    path = f"/api/v1/objects/{estate.create(storage_backend='postgres').id}/rows"
    for principal, status in ((estate.viewer, 403), (estate.west_app, 404)):
        assert send(web, path, bearer(principal, estate, "text/csv"), b"", "chunks", 0) == status


@pytest.mark.parametrize("substrate", SUBSTRATES)
def test_only_a_body_that_says_no_rows_empties_a_table(estate, substrate):
    dataset, api = estate.create(storage_backend=substrate), estate.api()
    estate.append(dataset, BEFORE)

    def replace(body, media_type):
        path = f"/api/v1/objects/{dataset.id}/rows?mode=replace"
        return api.client.generic("POST", path, body, media_type, CONTENT_TYPE=media_type)

    for media_type in (*bodies(), "application/jsonl", "application/vnd.apache.arrow.file"):
        for body in (b"", b"\n", b" \r\n\n", b"\xef\xbb\xbf", "\n".encode("utf-16")):
            assert refusal(replace(body, media_type)) == (400, "invalid"), (media_type, body)
    assert estate.read(dataset) == BEFORE

    for body, media_type in ((b'{"rows": []}', "application/json"), (b"id,tail\n", "text/csv")):
        estate.append(dataset, BEFORE)
        assert replace(body, media_type).status_code == 201
        assert estate.read(dataset) == []
