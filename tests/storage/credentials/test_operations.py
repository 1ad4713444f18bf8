"""What is signed and what is not. These are verdicts on text: nothing is sent."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import settings as options
from hypothesis import strategies as st

from storage.credentials import Scope, SignRequest
from storage.credentials.operations import check
from storage.credentials.values import Bucket
from storage.errors import BadRequest, NotPermitted

BUCKET = Bucket("lake", "https://store.test", "auto")
STYLES = ("https://store.test/lake", "https://lake.store.test", "https://LAKE.store.test:443")
REFUSED = "refused"


def verdict_on(url, method="GET", headers=None, body=None, *, writable=True, bucket=BUCKET):
    listed = {name: v if isinstance(v, list) else [v] for name, v in (headers or {}).items()}
    scope = Scope.of("s3://lake/w/t", writable=writable)
    try:
        return check(SignRequest(method, url, "auto", listed, body), scope, bucket).name
    except (BadRequest, NotPermitted):
        return REFUSED


def verdict(line, headers=None, body=None, **options):
    """The one verdict that every style of addressing gets."""
    method, path = line.split(" ", 1)
    (same,) = {verdict_on(style + path, method, headers, body, **options) for style in STYLES}
    return same


def deleting(*keys):
    objects = "".join(f"<Object><Key>{key}</Key></Object>" for key in keys)
    return (
        '<?xml version="1.0" encoding="UTF-8"?>'
        f'<Delete xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{objects}</Delete>'
    )


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("GET /w/t/data/a.parquet", "GetObject"),
        ("GET /w/t/data/at%3D10%253A00/a%20b.parquet?x-id=GetObject", "GetObject"),
        ("HEAD /w/t/a", "HeadObject"),
        ("GET /?list-type=2&prefix=w%2Ft%2F&delimiter=%2F&encoding-type=url", "ListObjectsV2"),
        ("GET ?list-type=2&prefix=w/t/data/0&continuation-token=a%3D&max-keys=1", "ListObjectsV2"),
        ("GET /?prefix=w/t/&marker=w/t/a", "ListObjects"),
    ],
)
def test_a_reader_reads_and_lists_inside_the_table(line, name):
    assert verdict(line, writable=False) == name


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("PUT /w/t/a", "PutObject"),
        ("DELETE /w/t/a", "DeleteObject"),
        ("POST /w/t/a?uploads", "CreateMultipartUpload"),
        ("PUT /w/t/a?partNumber=1&uploadId=u", "UploadPart"),
        ("POST /w/t/a?uploadId=u", "CompleteMultipartUpload"),
        ("DELETE /w/t/a?uploadId=u", "AbortMultipartUpload"),
    ],
)
def test_writes_and_multipart_uploads_need_a_writer_and_stay_inside(line, name):
    assert verdict(line) == name
    assert verdict(line, writable=False) == verdict(line.replace("/t/", "/t2/")) == REFUSED


def test_a_listing_is_signed_only_inside_the_table():
    for prefix in ("", "w/", "w/t", "w/t2/", "/w/t/", "w/t/../"):
        assert verdict(f"GET /?list-type=2&prefix={prefix}") == REFUSED, prefix
    for line in ("GET /", "GET /?list-type=2", "GET /?uploads&prefix=w/t/", "GET /?versions"):
        assert verdict(line) == REFUSED, line


def test_dots_and_encodings_do_not_lead_out_of_the_table():
    for path in (
        *("/w/t", "/w/t2/a", "/w/t/../u/a", "/w/t/%2e%2E/u/a", "/w/t/%252e%252e/u", "/w/t/./a"),
        *("/w/t/..%2Fu/a", "/w/t//a", "//w/t/a", "/w/t/..%5Cu", "/w/t/a%00", "/w/t/a%ff"),
        *("/w/t/a%zz", "/w/t/a b", "/w/t/a\n", "/w/t/a#b", "/w/t/é", "/w%252Ft/a"),
        "/w/t/" + "a" * 9000,
    ):
        assert verdict(f"GET {path}") == REFUSED, path


def test_unknown_and_repeated_parameters_are_refused():
    for line in (
        *("PUT /w/t/a?acl", "PUT /w/t/a?tagging", "GET /w/t/a?versionId=1", "POST /w/t/a"),
        *("PUT /?policy", "DELETE /", "PUT /?prefix=w/t/", "PATCH /w/t/a", "get /w/t/a"),
        *("GET /w/t/a?X-Amz-Expires=604800", "PUT /w/t/a?uploadId=u", "POST /w/t/a?delete"),
        *("GET /?prefix=w/t/&prefix=", "GET /?prefix=&%70refix=w/t/", "GET /?Prefix=w/t/"),
    ):
        assert verdict(line) == REFUSED, line


def test_only_the_stores_own_host_and_bucket_are_signed():
    for base in (
        *("https://other.test/lake", "https://store.test.other.test/lake", "https://store.test"),
        *("https://store.test@other.test/lake", "https://u@store.test/lake", "s3://lake"),
        *("http://store.test/lake", "https://store.test:444/lake", "https://store.test/lake2"),
        *("https://other.store.test", "https://other.store.test/lake"),
    ):
        assert verdict_on(f"{base}/w/t/a") == REFUSED, base
    amazon = Bucket("lake", "", "auto")
    assert verdict_on("https://lake.s3.auto.amazonaws.com/w/t/a", bucket=amazon) == "GetObject"
    assert verdict_on(f"{STYLES[0]}/w/t/a", bucket=amazon) == REFUSED


@pytest.mark.parametrize("line", ["PUT /w/t/b", "PUT /w/t/b?partNumber=1&uploadId=u"])
def test_the_source_of_a_copy_is_inside_the_table(line):
    for source in ("lake/w/t/a", "/lake/w%2Ft%2Fa"):
        assert verdict(line, {"X-Amz-Copy-Source": source}) != REFUSED
    for source in (
        *("lake/w/t2/a", "other/w/t/a", "lake/w/t/%2e%2e/u/a", "lake/w/t/a?versionId=1", ""),
        ["lake/w/t/a", "lake/w/u/a"],
    ):
        assert verdict(line, {"X-Amz-Copy-Source": source}) == REFUSED, source
    twice = {"X-Amz-Copy-Source": "lake/w/u/a", "x-amz-copy-source": "lake/w/t/a"}
    assert verdict(line, twice) == REFUSED


def test_each_key_of_a_bulk_delete_is_inside_the_table():
    inside = deleting("w/t/a", "w/t/b&amp;c")
    assert verdict("POST /?delete", body=inside) == "DeleteObjects"
    assert verdict("POST /?delete", body=inside, writable=False) == REFUSED
    for body in (
        *(None, "not XML", deleting(), deleting(""), deleting(*["w/t/a"] * 1001)),
        *(deleting("w/t/a", "w/t2/a"), deleting("w/t/&#46;&#46;/u/a")),
        deleting("w/t/a</Key><Key>w/u/a"),
        deleting("w/t/a</Key><VersionId>1</VersionId><Key>w/t/a"),
        deleting("w/t/<!-- -->a"),
        deleting("w/t/<b/>../u/a"),
        inside.replace("UTF-8", "no-such-encoding"),
    ):
        assert verdict("POST /?delete", body=body) == REFUSED, body


def test_headers_that_grant_access_or_outlast_a_delete_are_refused():
    for name in (
        *("x-amz-acl", "X-Amz-Grant-Read", "x-amz-tagging", "x-amz-object-lock-mode"),
        *("x-amz-website-redirect-location", "x-amz-meta-any", "x-minio-force-delete"),
    ):
        assert verdict("PUT /w/t/a", {name: "any"}) == REFUSED, name
    assert verdict("PUT /w/t/a", {"Content-Type": "a\r\nx-amz-acl: public-read"}) == REFUSED


def test_the_headers_of_the_java_sdk_are_accepted():
    usual = {"amz-sdk-invocation-id": "1", "amz-sdk-request": "attempt=1", "User-Agent": "java"}
    reading = {"Range": "bytes=4-", "x-amz-te": "append-md5", "x-amz-checksum-mode": "ENABLED"}
    writing = {
        "Content-Encoding": "aws-chunked",
        "Expect": "100-continue",
        "x-amz-content-sha256": "STREAMING-UNSIGNED-PAYLOAD-TRAILER",
        "x-amz-decoded-content-length": "4",
        "x-amz-sdk-checksum-algorithm": "CRC32",
        "x-amz-trailer": "x-amz-checksum-crc32",
    }
    assert verdict("GET /w/t/a", usual | reading) == "GetObject"
    assert verdict("PUT /w/t/a", usual | writing) == "PutObject"


@options(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["w", "t", "t2", "..", ".", "", "a b", "é+", "%2e"]), max_size=4))
def test_a_key_is_signed_exactly_when_it_is_plainly_inside(segments):
    key = "/".join(["w", *segments, "file"])
    inside = segments[:1] == ["t"] and not {"..", ".", "", "%2e"} & set(segments)
    for spelt in (quote(key), quote(key, safe="")):
        assert (verdict(f"GET /{spelt}") == "GetObject") == inside
