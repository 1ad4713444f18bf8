"""How code spells the tables and the credentials that the ratchets watch."""

import re
from collections.abc import Iterable


def _folded(name: str) -> str:
    return name.replace("_", "").lower()


def _singular(table: str) -> str:
    return re.sub(r"ies$", "y", table).removesuffix("s")


class Tables:
    def __init__(self, tables: Iterable[str], models: Iterable[str] = ()) -> None:
        self.names = [table.lower() for table in tables]
        self._models = set(models)
        self._plurals = {_folded(table) for table in self.names}
        self._singulars = {_folded(_singular(table)) for table in self.names}
        # One of these is in every spelling, in lower case.
        stems = {re.sub(r"(ie)?s$", "", table) for table in self.names}
        self._stems = {*stems, *map(_folded, stems), *map(str.lower, self._models)}

    def may_be_in(self, lowered: str) -> bool:
        return any(map(lowered.__contains__, self._stems))

    def named(self, text: str) -> bool:
        """As a query builder takes it: `datasets`, `public."Datasets"` or `datasets as d`."""
        name = re.sub(r"(?i)\s+as\s+\w+$", "", text.strip()).rpartition(".")[2]
        return name.strip('"`').lower() in self.names

    def is_class(self, identifier: str) -> bool:
        """`Dataset` or `DatasetModel`."""
        return identifier in self._models or (
            identifier[:1].isupper() and self.is_delegate(identifier.removesuffix("Model"))
        )

    def is_model(self, identifier: str) -> bool:
        """A class, or a table object such as `datasets` or `datasetsTable`. Not `dataset`."""
        folded = _folded(identifier)
        suffixed = folded.endswith("table") and self.is_delegate(folded.removesuffix("table"))
        return suffixed or folded in self._plurals or self.is_class(identifier)

    def is_delegate(self, identifier: str) -> bool:
        """The `dataset` of `prisma.dataset`, or the `dataset_set` of a Django relation."""
        folded = _folded(identifier.removesuffix("_set"))
        return folded in self._singulars or folded in self._plurals or identifier in self._models


class Credentials:
    def __init__(self, patterns: Iterable[str]) -> None:
        lowered = [pattern.lower() for pattern in patterns]
        self._stems = {max(pattern.split("*"), key=len) for pattern in lowered}
        choices = "|".join(pattern.replace("*", r"\w*") for pattern in lowered)
        self._whole = re.compile(rf"(?:\w*_)?(?:{choices})", re.IGNORECASE)

    def may_be_in(self, lowered: str) -> bool:
        return any(map(lowered.__contains__, self._stems))

    def named(self, word: str) -> bool:
        """Under any prefix too, as in `NEXT_PUBLIC_R2_SECRET`."""
        return len(word) < 200 and bool(self._whole.fullmatch(word))
