"""The embedded servers' programs, installed once for each user."""

import fcntl
import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from carbon.local.children import Child
from carbon.local.errors import StackError

LOCK = Path(__file__).with_name("servers.lock.json")


def cache_folder() -> Path:
    if chosen := os.environ.get("CARBON_CACHE"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        # PostgreSQL will run as another user, who cannot enter root's home.
        return Path("/Library/Caches/carbon" if sys.platform == "darwin" else "/var/cache/carbon")
    if sys.platform == "darwin":
        return Path.home() / "Library/Caches/carbon"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "carbon"


def install(say: Callable[[str], None] = lambda message: None) -> Path:
    """Returns the folder of the programs, downloading them first if they are not there."""
    digest = hashlib.sha256(LOCK.read_bytes()).hexdigest()[:12]
    prefix = cache_folder() / f"servers-{platform.machine()}-{digest}"
    if prefix.exists():
        return prefix / "bin"
    say("Downloading PostgreSQL, Valkey and MinIO from conda-forge (85 MB, once)")
    umask = os.umask(0o022)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not prefix.exists():
                _download(prefix, lease=lock.fileno())
    except OSError as error:
        raise StackError(
            f"Could not install the servers: {error}. Set CARBON_CACHE to a folder with 500 MB "
            "free that you may write."
        ) from None
    finally:
        os.umask(umask)
    return prefix / "bin"


def _download(prefix: Path, lease: int) -> None:
    staging = prefix.with_name("staging")
    shutil.rmtree(staging, ignore_errors=True)
    command = [sys.executable, "-Pm", "carbon.local.conda", "install", str(staging), str(prefix)]
    name, log = "the download of the servers", prefix.with_name("install.log")
    try:
        Child(name, command, log=log, env=os.environ, leases=[lease]).finish()
        (staging / "prefix").rename(prefix)
    except StackError as error:
        raise StackError(
            f"{error}\nNothing was installed. Check the network and try again, or name a mirror "
            "of conda-forge in CARBON_CONDA_CHANNEL."
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
