"""Talks to conda-forge, in a process of its own: py-rattler sometimes crashes at interpreter exit.

`python -m carbon.local.conda lock` rewrites the lock; `install STAGING PREFIX` is for `binaries`.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler

from carbon.local.binaries import LOCK

CHANNEL = "conda-forge"
SPECS = ["postgresql==18.6", "valkey-server==9.1.0", "minio-server==2025.01.20.14.49.07"]
LOCKED_PLATFORM = "linux-64"
OLDEST_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


async def lock() -> None:
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in OLDEST_SYSTEM.items()
    ]
    platforms: Any = [rattler.Subdir(LOCKED_PLATFORM), "noarch"]
    records = await rattler.solve([CHANNEL], SPECS, platforms=platforms, virtual_packages=system)
    packages = [_pin(record) for record in sorted(records, key=lambda record: record.file_name)]
    document = {"channel": CHANNEL, "specs": SPECS, "platforms": {LOCKED_PLATFORM: packages}}
    LOCK.write_text(json.dumps(document, indent=2) + "\n")


async def install(staging: Path, prefix: Path) -> None:
    """Fills `staging`/prefix with programs that will work once it is renamed to `prefix`."""
    locked = json.loads(LOCK.read_text())
    channel = rattler.Channel(os.environ.get("CARBON_CONDA_CHANNEL") or locked["channel"])
    if pins := locked["platforms"].get(str(rattler.Subdir.current())):
        records = [_record(pin, channel) for pin in pins]
    else:
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve([channel], locked["specs"], virtual_packages=system)
    await rattler.install(
        records,
        staging / "prefix",
        alternative_target_prefix=prefix,
        cache_dir=staging / "downloads",
        execute_link_scripts=False,
        show_progress=False,
    )


def _pin(record: rattler.RepoDataRecord) -> dict[str, Any]:
    assert record.sha256
    return {
        "name": record.name.normalized,
        "version": str(record.version),
        "build": str(record.build),
        "file": f"{record.subdir}/{record.file_name}",
        "sha256": record.sha256.hex(),
    }


def _record(pin: dict[str, Any], channel: rattler.Channel) -> rattler.RepoDataRecord:
    subdir, file_name = pin["file"].split("/")
    package = rattler.PackageRecord(
        name=pin["name"],
        version=pin["version"],
        build=rattler.BuildString(pin["build"]),
        build_number=0,
        subdir=subdir,
        sha256=bytes.fromhex(pin["sha256"]),
    )
    base = channel.base_url
    return rattler.RepoDataRecord(package, file_name, f"{base.rstrip('/')}/{pin['file']}", base)


def main(action: str, *paths: str) -> None:
    status = 0
    try:
        asyncio.run(lock() if action == "lock" else install(*map(Path, paths)))
    except Exception as error:
        sys.stderr.write(f"{error}\n")
        status = 1
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
