import random
import zlib

import pytest

from storage.catalog import metadata
from storage.catalog.metadata import packing


def snapshot(number):
    return {"snapshot-id": number, "summary": {"note": f"é\0{number}" * 5}}


def document(snapshots):
    log = [{"snapshot-id": each["snapshot-id"]} for each in snapshots]
    return {"location": "s3://b/t", "snapshots": snapshots, "odd": "\0", "snapshot-log": log}


@pytest.mark.parametrize("seed", range(5))
def test_any_history_is_packed_as_one_gzip_member_of_its_plain_text(seed):
    chance, snapshots = random.Random(seed), []
    for _ in range(60):
        match chance.choice(["add", "add", "expire", "thin", "rewrite"]):
            case "add":
                snapshots = snapshots + [snapshot(chance.randint(-99, 400)) for _ in range(40)]
            case "expire":
                snapshots = snapshots[chance.randint(0, 60) :]
            case "thin":
                snapshots = [each for each in snapshots if chance.random() < 0.95]
            case "rewrite":
                snapshots = [s | {"new": 1} if chance.random() < 0.05 else s for s in snapshots]

        text, gzipped = metadata.pack(document(snapshots))

        member = zlib.decompressobj(wbits=31)
        assert member.decompress(gzipped).decode() == text == metadata.dump(document(snapshots))
        assert (member.eof, member.unused_data) == (True, b"")


def test_an_append_and_an_expiry_write_only_the_ends_of_a_long_history(monkeypatch):
    snapshots, written, encode = list(map(snapshot, range(5000))), [], packing.encode
    metadata.pack(document(snapshots))
    monkeypatch.setattr(packing, "encode", lambda value: written.append(value) or encode(value))

    metadata.pack(document([*snapshots[10:], snapshot(5000)]))

    assert 0 < sum(map(len, written)) < 4 * packing.BLOCK_ENTRIES
