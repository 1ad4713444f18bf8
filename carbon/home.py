"""The folder that holds a local installation's data, secrets and logs."""

import fcntl
import json
import os
import sys
from pathlib import Path
from typing import Any, Self

# By name: a `token`, and for a person a `password`.
Logins = dict[str, dict[str, str]]


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.secrets = path / "secrets.json"
        self.logins = path / "logins.json"
        # Held by `carbon up` for as long as it runs.
        self.lock = path / "up.lock"
        # The running stack's `CARBON_*` variables, for the other commands.
        self.settings = path / "settings.json"
        # Addresses and logins for outside programs. It exists only while all is ready.
        self.local = path / "local.json"

    @classmethod
    def current(cls) -> Self:
        if chosen := os.environ.get("CARBON_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        if sys.platform == "darwin":
            return cls(Path.home() / "Library/Application Support/carbon")
        return cls(Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "carbon")

    def running_settings(self) -> dict[str, str]:
        """Reads the settings only while a stack runs: a stale file names others' ports."""
        try:
            with self.lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if self.settings.exists():
                return dict(json.loads(self.settings.read_text()))
        except OSError:
            pass
        return {}


def write_private(path: Path, document: Any) -> None:
    """Writes JSON atomically, to a file that only its owner can read."""
    draft = path.with_suffix(".draft")
    draft.touch(mode=0o600)
    with draft.open("w") as file:
        file.write(json.dumps(document, indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
