"""Keeps the logs of a running stack from filling the disk."""

import os
import shutil
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

LARGEST_BYTES = 10 * 1024**2
OLD_FILES = 3


def rotate(folder: Path, largest: int = LARGEST_BYTES) -> None:
    """Copies and truncates, since the writers cannot be told to reopen.

    They append, so they go on at the new end. A line written between the two steps is lost.
    """
    for log in folder.glob("*.log"):
        with suppress(OSError):  # A log that cannot be rotated is no reason to stop serving.
            if log.stat().st_size <= largest:
                continue
            old = [log.with_name(f"{log.name}.{n}") for n in range(1, OLD_FILES + 1)]
            for newer, older in reversed(list(pairwise(old))):
                if newer.exists():
                    newer.replace(older)
            shutil.copy(log, old[0])
            os.truncate(log, 0)
