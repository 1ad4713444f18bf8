"""The folder that holds a local installation's data, secrets and logs."""

import fcntl
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

# By name: a `token`, and for a person a `password`.
Logins = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def current(cls) -> Self:
        if chosen := os.environ.get("CARBON_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        if sys.platform == "darwin":
            return cls(Path.home() / "Library/Application Support/carbon")
        return cls(Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "carbon")

    @property
    def lock(self) -> Path:
        """Held by `carbon up` for as long as it runs."""
        return self.path / "up.lock"

    @property
    def secrets(self) -> Path:
        return self.path / "secrets.json"

    @property
    def logins(self) -> Path:
        return self.path / "logins.json"

    @property
    def settings(self) -> Path:
        """The running stack's `CARBON_*` variables, for the other commands."""
        return self.path / "settings.json"

    @property
    def local(self) -> Path:
        """Addresses and logins for outside programs. It exists only while all is ready."""
        return self.path / "local.json"

    def running_settings(self) -> dict[str, str]:
        """Empty unless a stack is running: after a power cut, the file names strangers' ports."""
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
    """Write JSON that only its owner can read, and that nobody sees half of."""
    draft = path.with_suffix(".draft")
    draft.touch(mode=0o600)
    with draft.open("w") as file:
        file.write(json.dumps(document, indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
