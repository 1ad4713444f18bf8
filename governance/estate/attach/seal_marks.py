"""Finds, in the metadata of transactions, the mark that an application puts on its natives."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from governance.models import SEAL

# A path, and the value there.
Mark = tuple[tuple[str, ...], str | bool]


def walk(document: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(document, dict) and len(path) < 5:
        for key, value in document.items():
            yield (*path, key), value
            yield from walk(value, (*path, key))


def marks_of(document: Any) -> set[Mark]:
    return {(path, value) for path, value in walk(document) if isinstance(value, str | bool)}


def likely_seal(documents: Iterable[Any]) -> Mark | None:
    """The commonest mark that says `native`."""
    counts = Counter(
        mark for document in documents for mark in marks_of(document) if _says_native(*mark)
    )
    return max(counts, key=lambda mark: (mark[1] == SEAL, counts[mark]), default=None)


def _says_native(path: tuple[str, ...], value: str | bool) -> bool:
    if isinstance(value, bool):
        return value and "native" in path[-1].lower()
    return bool(re.fullmatch(r"(?i)((iceberg|lake\w*).?)?native", value))
