import os
import subprocess
from contextlib import closing
from datetime import timedelta

import pytest

from carbon import survey
from governance.census import bucket_scan
from governance.census.manifest_cache import MANIFESTS, TemporaryCache
from governance.census.standalone import ATTRIBUTED, take_census
from governance.models import Finding, Manifest, Severity
from storage.objects import open_store
from tests.support.cleanup import put
from tests.support.legacy import census
from tests.support.servers import without_settings
from tests.support.stack import CARBON

NOWHERE = ["--catalog", "http://catalog.invalid", "--bucket", "lakehouse"]


def test_without_the_database_it_finds_and_measures_what_the_census_does(estate, monkeypatch):
    monkeypatch.setattr(bucket_scan, "GRACE", timedelta(seconds=-60))
    whole, holed = estate.create("whole"), estate.create("holed")
    for n, dataset in enumerate((whole, whole, holed)):
        estate.append(dataset, [{"id": n}])
    store = open_store()
    lost = next(each for each in store.list(holed.binding.location) if "parquet" in each.key)
    store.delete([store.location(lost.key)])
    put(f"{whole.binding.location}/data/stray.parquet")
    put("nobodys/file")

    alone = take_census()
    assert not Manifest.objects.exists()
    taken = census()

    assert alone["counts"] == {kind: taken.counts[kind] for kind in alone["counts"]}
    assert [each["kind"] for each in alone["findings"]] == [
        *("missing-table", "orphan-object", "unreferenced-file")
    ]
    for each in alone["findings"]:
        assert (
            each["evidence"]["bucket"] == Finding.objects.get(kind=each["kind"]).evidence["bucket"]
        )
    assert {*alone["counts"], *alone["not_checked"]} == taken.counts.keys()
    numbers = ("level", "total_objects", "total_bytes", *ATTRIBUTED)
    assert sorted([row[name] for name in numbers] for row in alone["figures"]["storage"]) == sorted(
        [getattr(row, name) for name in numbers] for row in taken.usage.exclude(level="tenant")
    )


def test_a_scratch_file_remembers_manifests_as_the_database_does(planes):
    def kept_in(cache):
        cache.add(
            Manifest(
                table="t",
                location=name,
                files=files,
                borrowed=files[:1],
                used_at="2026-01-01T00:00Z",
                data_files=1,
                data_bytes=9,
            )
            for name, files in {
                "m": ["t/é", "t/a", "t/a"],
                "n": ["u/😀", "t/Z", "t/a", "u/\uffee"],
            }.items()
        )
        rows = cache.get("t", {"m", "n", "unread"}, ["files__len", "data_bytes"])
        assert not cache.get("another", {"m"}, [])
        return (
            {name: (row["files__len"], row["data_bytes"]) for name, row in rows.items()},
            list(cache.files([row["id"] for row in rows.values()], 7)),
            cache.referenced_by_other_tables(["u/😀", "t/a"]),
        )

    with closing(TemporaryCache()) as scratch:
        assert (
            kept_in(scratch)
            == kept_in(MANIFESTS)
            == (
                {"m": (3, 9), "n": (4, 9)},
                ["t/Z", "t/a", "t/é", "u/\uffee", "u/😀"],
                {"u/😀"},
            )
        )


def test_the_command_knows_the_censuss_severities():
    assert list(survey.SEVERITIES) == Severity.values


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--bucket", "lakehouse"], "--catalog"),
        (NOWHERE, "name=key/prefix/"),
        ([*NOWHERE, "--warehouse", "w=../"], "key prefix"),
        pytest.param([*NOWHERE, "--warehouse", "w=w/"], "no credentials", marks=pytest.mark.slow),
    ],
)
def test_misuse_exits_2_and_says_what_is_wrong(arguments, says):
    environment = {k: v for k, v in without_settings(os.environ).items() if "AWS_" not in k}
    environment |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    environment["AWS_EC2_METADATA_DISABLED"] = "true"

    done = subprocess.run([*CARBON, "survey", *arguments], env=environment, capture_output=True)

    assert (done.returncode, done.stdout) == (2, b"")
    assert says in done.stderr.decode().splitlines()[-1]
