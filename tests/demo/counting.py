"""Looks at the planes with plain SQL and boto3, and none of the builder's code."""

import gzip
import json
from collections import Counter

from tests.support.estate import sql
from tests.support.planes import s3
from tests.support.servers import minio

LOOSE = {
    "_probe/can-write.txt",
    "test/_probe/can-write.txt",
    "warehouse/_probe/can-write.txt",
    "warehouse/_staging/",
}


def count(rows):
    [(found,)] = sql(f"SELECT count(*) FROM {rows}")
    return found


def keys():
    pages = s3().get_paginator("list_objects_v2").paginate(Bucket=minio.bucket)
    return [item["Key"] for page in pages for item in page.get("Contents", [])]


def live_tables():
    rows = sql("SELECT metadata_text, metadata_gzip FROM catalog_table WHERE state = 'live'")
    return [json.loads(text or gzip.decompress(packed)) for text, packed in rows]


def keys_under_no_live_table():
    """Also asserts that each live table has exactly the files that its history accounts for."""
    # A first metadata file; then for each snapshot another, a list, a manifest and a data file.
    expected = {
        table["location"].removeprefix(f"s3://{minio.bucket}/"): 1 + 4 * len(table["snapshots"])
        for table in live_tables()
    }
    folders = {key: key.rsplit("/", 2)[0] for key in keys()}
    assert Counter(folder for folder in folders.values() if folder in expected) == expected
    return {key for key, folder in folders.items() if folder not in expected}
