"""Reads carbon-ratchet.toml: the names to look for, their spellings, and where they are allowed."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pathspec import GitIgnoreSpec

from governance.ratchet.files import read_text
from governance.ratchet.places import Misuse, Ratchet


def _folded(name: str) -> str:
    return name.replace("_", "").lower()


class Tables:
    def __init__(self, tables: Iterable[str], models: Iterable[str] = ()) -> None:
        self.names = [table.lower() for table in tables]
        self._models = set(models)
        self._plurals = {_folded(table) for table in self.names}
        singulars = (re.sub(r"ies$", "y", table).removesuffix("s") for table in self.names)
        self._singulars = set(map(_folded, singulars))
        # One of these is in every spelling, in lower case.
        stems = {re.sub(r"(ie)?s$", "", table) for table in self.names}
        self._stems = {*stems, *map(_folded, stems), *map(str.lower, self._models)}

    def may_be_in(self, lowered: str) -> bool:
        return any(map(lowered.__contains__, self._stems))

    def named(self, text: str) -> bool:
        """Matches a query builder's `datasets`, `public."Datasets"` or `datasets as d`."""
        name = re.sub(r"(?i)\s+as\s+\w+$", "", text.strip()).rpartition(".")[2]
        return name.strip('"`').lower() in self.names

    def is_class(self, identifier: str) -> bool:
        """Matches `Dataset` or `DatasetModel`."""
        return identifier in self._models or (
            identifier[:1].isupper() and self.is_delegate(identifier.removesuffix("Model"))
        )

    def is_model(self, identifier: str) -> bool:
        """Matches a class, or a table object such as `datasetsTable`, but not `dataset`."""
        folded = _folded(identifier)
        suffixed = folded.endswith("table") and self.is_delegate(folded.removesuffix("table"))
        return suffixed or folded in self._plurals or self.is_class(identifier)

    def is_delegate(self, identifier: str) -> bool:
        """Matches the `dataset` of `prisma.dataset`, or a Django relation's `dataset_set`."""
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
        """Matches a credential's name under any prefix too, as in `NEXT_PUBLIC_R2_SECRET`."""
        return len(word) < 200 and bool(self._whole.fullmatch(word))


FILE = "carbon-ratchet.toml"

DEFAULTS: dict[Ratchet, dict[str, list[str]]] = {
    Ratchet.BIRTHS: {"tables": ["datasets"], "models": []},
    Ratchet.ROWS: {"tables": ["dataset_rows"], "models": []},
    Ratchet.PERIMETER: {
        "credentials": [
            *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
            *("R2_*ACCESS_KEY*", "R2_SECRET*", "R2_*TOKEN", "CLOUDFLARE_API_TOKEN"),
            *("S3_*ACCESS_KEY*", "S3_SECRET*", "MINIO_ROOT_PASSWORD", "MINIO_SECRET_KEY"),
        ]
    },
}

TEMPLATE = """\
# Names this repository in Carbon's console.
name = {name}
# Never read, beside what .gitignore names. Paths here are patterns, as in .gitignore.
exclude = []

[births]
tables = {tables}

# An exception needs a reason, under any of the three ratchets:
# [[births.allow]]
# paths = ["/src/gate/"]
# reason = "The one module that asks Carbon for a birth."

[rows]
tables = {row_tables}

[perimeter]
credentials = {credentials}
"""

_TEST_FOLDERS = re.compile(r"(?<![^/])(?:tests?|__tests__|specs?)/")
_TEST_AFFIXES = re.compile(r"(?<![^/])test_(?=[^/]*$)|[._](?:test|spec)(?=\.\w+$)")

# The paths that are excepted, and the reason.
Allowance = tuple[GitIgnoreSpec, str]


@dataclass(frozen=True)
class Config:
    name: str
    exclude: GitIgnoreSpec
    births: Tables
    rows: Tables
    credentials: Credentials
    allowances: Mapping[Ratchet, list[Allowance]]

    @classmethod
    def load(cls, root: Path) -> Self:
        if not (root / FILE).is_file():
            raise Misuse(f"There is no {FILE} in {root}. Run `carbon ratchet init` there.")
        return cls.parse(read_text(root / FILE) or "", root)

    @classmethod
    def parse(cls, text: str, root: Path) -> Self:
        try:
            written = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise Misuse(f"{FILE} is not valid TOML: {error}") from None
        top = _table(written, "the top", name=root.resolve().name, exclude=[], **DEFAULTS)
        births, rows, perimeter = sections = [
            _table(top[ratchet], f"[{ratchet}]", **DEFAULTS[ratchet], allow=[])
            for ratchet in Ratchet
        ]
        return cls(
            name=top["name"],
            exclude=_patterns(top["exclude"], "exclude"),
            births=Tables(_names(births, "tables"), _names(births, "models", least=0)),
            rows=Tables(_names(rows, "tables"), _names(rows, "models", least=0)),
            credentials=Credentials(_names(perimeter, "credentials")),
            allowances={
                ratchet: [_allowance(each, f"[[{ratchet}.allow]]") for each in section["allow"]]
                for ratchet, section in zip(Ratchet, sections, strict=True)
            },
        )

    def excuse(self, ratchet: Ratchet, path: str) -> str:
        """The reason why `path` may do what the ratchet counts, if it may."""
        paths = [path, *(_tested_by(path) if ratchet == Ratchet.PERIMETER else ())]
        for excepted, reason in self.allowances[ratchet]:
            if any(map(excepted.match_file, paths)):
                return reason
        return ""


def template(root: Path) -> str:
    return TEMPLATE.format(
        name=json.dumps(root.resolve().name, ensure_ascii=False),
        tables=json.dumps(DEFAULTS[Ratchet.BIRTHS]["tables"]),
        row_tables=json.dumps(DEFAULTS[Ratchet.ROWS]["tables"]),
        credentials=json.dumps(DEFAULTS[Ratchet.PERIMETER]["credentials"], indent=2),
    )


def _tested_by(path: str) -> list[str]:
    """Guesses where the code that a test covers is, since the perimeter's tests are inside it."""
    code = _TEST_AFFIXES.sub("", path)
    return [_TEST_FOLDERS.sub(folder, code, count=1) for folder in ("", "src/", "lib/")]


def _table(written: Any, where: str, /, **defaults: Any) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise Misuse(f"{FILE}: {where} must be a table.")
    for key, value in written.items():
        if key not in defaults:
            raise Misuse(f"{FILE}: there is no {key} in {where}. Use: {', '.join(defaults)}.")
        if not isinstance(value, kind := type(defaults[key])):
            wanted = {"str": "a string", "list": "a list", "dict": "a table"}[kind.__name__]
            raise Misuse(f"{FILE}: {key} in {where} must be {wanted}.")
    return defaults | written


def _allowance(written: Any, where: str) -> Allowance:
    allowance = _table(written, where, paths=[], reason="")
    if not allowance["paths"]:
        raise Misuse(f"{FILE}: an exception in {where} names no paths.")
    if not any(map(str.isalpha, allowance["reason"])):
        raise Misuse(f"{FILE}: the exception for {allowance['paths']} in {where} needs a reason.")
    return _patterns(allowance["paths"], where), allowance["reason"].strip()


def _patterns(patterns: list[Any], where: str) -> GitIgnoreSpec:
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise Misuse(f"{FILE}: the paths in {where} must be strings.")
    try:
        return GitIgnoreSpec.from_lines(re.sub(r"^\./", "/", pattern) for pattern in patterns)
    except ValueError as error:
        raise Misuse(f"{FILE}: {where}: {error}") from None


def _names(section: dict[str, Any], key: str, least: int = 1) -> list[str]:
    names: list[str] = section[key]
    shape = r"[\w*]*\w[\w*]*" if key == "credentials" else r"\w+"
    if len(names) < least:
        raise Misuse(f"{FILE}: {key} is empty, so nothing would be counted.")
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(shape, name)):
            why = "must be a bare name, with no schema or quotes"
            raise Misuse(f"{FILE}: {name!r} in {key} {why}.")
    return names
