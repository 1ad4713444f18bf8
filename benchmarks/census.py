"""The census's pass over the bucket against rclone, its memory, and what a second census reads.

`python -m benchmarks.census [OBJECTS]`.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import harness
from carbon.local import binaries
from carbon.local.servers import Minio

RCLONE = "rclone"
IN_A_FOLDER = 1000


def main(objects: int = 200_000) -> None:
    rclone = _rclone()
    with harness.installation():
        location = _table()
        peaks = []
        for start, end in ((0, objects // 10), (objects // 10, objects)):
            _put(location, range(start, end))
            peaks.append(harness.peak_megabytes(__spec__.name, "census"))
            harness.figure(f"Peak memory of a census of {end:,} objects", peaks[-1], "MB")
        harness.ratio("Memory, with ten times the objects", peaks[1] / peaks[0], at_most=1.5)

        held, listed = _census().figures["storage"], _size(rclone)
        assert (held["total_objects"], held["total_bytes"]) == (listed["count"], listed["bytes"])
        assert listed["count"] > objects
        times = harness.medians({"A whole census": _census, "rclone": lambda: _size(rclone)}, 3)
        for name, seconds in times.items():
            harness.figure(name, listed["count"] / seconds, "objects/s")
        speed = times["rclone"] / times["A whole census"]
        harness.ratio("A whole census against rclone size --fast-list", speed, at_least=0.9)
        harness.figure("Manifests read by a repeated census", _manifests_read(), "requests")
        for name, trigger in {"A whole census": "request", "A recheck": "schedule"}.items():
            pages = _requests("ListObjectsV2", trigger)
            harness.figure(f"{name} lists", len(pages), "pages")


def _table() -> str:
    from governance.datasets.commits import table_of
    from governance.gate.births import NewObject, create_object
    from governance.models import Principal
    from storage.rows.codec import from_records
    from storage.rows.shape import Shape

    shape = Shape.parse([{"name": "id", "type": "long"}], [])
    new = NewObject(workspace="bench", name="events", shape=shape)
    table = table_of(create_object(new, actor=Principal.objects.get(name="bench-app")))
    for number in range(20):
        table.append(from_records([{"id": number}], shape).to_reader(), {})
    return table.loaded.location


def _put(table: str, numbers: range) -> None:
    """Half inside the table, and half as orphans.

    MinIO keeps a small object as one file that does not hold its key, so they are copied on its
    disk: as many requests would take ten minutes.
    """
    from storage.objects import open_store

    store = open_store()
    store.put(store.location("seed"), b"x")
    bucket = Path(os.environ["CARBON_HOME"], Minio.name, "data", store.bucket)
    seed = (bucket / "seed" / "xl.meta").read_bytes()
    folders = (f"{table.removeprefix(store.location(''))}/data", "junk")
    for number in numbers:
        path = bucket / folders[number % 2] / f"{number // (2 * IN_A_FOLDER)}/{number}.parquet"
        path.mkdir(parents=True)
        (path / "xl.meta").write_bytes(seed)


def _census(trigger: str = "request") -> Any:
    from governance.census import runs
    from governance.models import Census, Principal

    census = runs.queue(Census.Trigger(trigger), Principal.system(), send=False)
    runs.run_censuses(wait=True)
    census.refresh_from_db()
    assert census.state == Census.State.COMPLETE, (census.error, census.unknowns)
    return census


def _manifests_read() -> int:
    return sum(url.endswith(".avro") for url in _requests("GetObject", "request"))


def _requests(operation: str, trigger: str) -> list[str]:
    """The addresses that one census asks the store for."""
    from storage.objects import open_store

    urls: list[str] = []
    open_store()._s3.meta.events.register(
        f"before-send.s3.{operation}", lambda request, **_: urls.append(request.url)
    )
    _census(trigger)
    return urls


def _size(rclone: str) -> dict[str, int]:
    from django.conf import settings

    environment = {
        "RCLONE_CONFIG": os.devnull,
        "RCLONE_S3_PROVIDER": "Minio",
        "RCLONE_S3_ENDPOINT": settings.S3_ENDPOINT,
        "RCLONE_S3_ACCESS_KEY_ID": settings.S3_ACCESS_KEY_ID,
        "RCLONE_S3_SECRET_ACCESS_KEY": settings.S3_SECRET_ACCESS_KEY,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [rclone, "size", "--fast-list", "--json", f":s3:{settings.S3_BUCKET}"]
    return json.loads(subprocess.check_output(command, env=environment))


def _rclone() -> str:
    program = binaries.cache_folder() / RCLONE / "bin" / RCLONE
    if found := shutil.which(RCLONE) or shutil.which(program):
        return found
    command = [sys.executable, "-m", __spec__.name, "install", program.parents[1]]
    subprocess.run(command, check=True)
    return str(program)


async def _install(prefix: Path) -> None:
    import rattler

    from carbon.local.conda import CHANNEL

    channel = os.environ.get("CARBON_CONDA_CHANNEL") or CHANNEL
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve([channel], [RCLONE], virtual_packages=system)
    await rattler.install(records, prefix, execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["census"]:
            harness.attach()
            _census()
        case ["install", prefix]:
            asyncio.run(_install(Path(prefix)))
            os._exit(0)  # py-rattler sometimes crashes at interpreter exit.
        case sizes:
            main(*map(int, sizes))
