"""Finds the source files of a folder, and reads their text."""

import codecs
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from governance.ratchet.places import Misuse

LANGUAGES = {
    **dict.fromkeys(("ts", "mts", "cts"), "typescript"),
    **dict.fromkeys(("js", "mjs", "cjs", "jsx"), "javascript"),
    **dict.fromkeys(("sql", "psql", "pgsql"), "sql"),
    "tsx": "tsx",
    "py": "python",
}
NEVER_READ = {".git", ".hg", "node_modules", "__pycache__"}
MAX_READ_BYTES = 256 * 2**20

# UTF-32's mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

# The absolute path of a folder, and the patterns of its .gitignore.
_Ignores = tuple[str, GitIgnoreSpec]


def language_of(path: str) -> str | None:
    _, dot, extension = path.rpartition(".")
    return LANGUAGES.get(extension.lower()) if dot else None


def sources(root: Path, exclude: GitIgnoreSpec) -> Iterator[str]:
    """Yields paths relative to `root`. It follows no link: a file is counted where it lives."""
    root = root.resolve()
    top = root.as_posix().rstrip("/") + "/"
    waiting = [(top, [each for folder in _above(root) for each in _ignores_in(folder)])]
    while waiting:
        folder, ignores = waiting.pop()
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        if "pyvenv.cfg" in entries and folder != top:
            continue
        if ".gitignore" in entries:
            ignores = [*ignores, *_ignores_in(Path(folder))]
        for name, entry in entries.items():
            if entry.is_dir(follow_symlinks=False) and name not in NEVER_READ:
                path = f"{folder}{name}/"
            elif entry.is_file(follow_symlinks=False) and language_of(name):
                path = folder + name
            else:
                continue
            if _ignored(path, ignores) or exclude.match_file(path[len(top) :]):
                continue
            if path.endswith("/"):
                waiting.append((path, ignores))
            else:
                yield path[len(top) :]


def read_text(path: Path) -> str | None:
    """Reads a file, with every line ending as a newline. Returns None for a binary file."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_READ_BYTES:
            if _decode(file.read(8192)) is None:
                return None
            raise Misuse(f"{path} is over {MAX_READ_BYTES >> 20} MiB. Name it in `exclude`.")
        text = _decode(file.read())
    return text.replace("\r\n", "\n").replace("\r", "\n") if text and "\r" in text else text


def _decode(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    if b"\0" not in data:
        return data.decode("utf-8-sig", "replace")
    # UTF-16 with no mark: source is mostly ASCII, so every other byte is zero.
    even, odd = data[:4096:2].count(0), data[1:4096:2].count(0)
    if max(even, odd) > len(data[:4096]) / 4 > 4 * min(even, odd):
        return data.decode("utf-16-be" if even > odd else "utf-16-le", "replace")
    try:
        return data.decode("utf-8-sig").replace("\0", " ")
    except UnicodeDecodeError:
        return None


def _above(root: Path) -> list[Path]:
    """The folders of the same repository that hold `root`, outermost first."""
    line = [root, *root.parents]
    depth = next((n for n, folder in enumerate(line) if (folder / ".git").exists()), 0)
    return line[depth:0:-1]


def _ignores_in(folder: Path) -> list[_Ignores]:
    file = folder / ".gitignore"
    if not file.is_file():
        return []
    valid = GitIgnoreSpec([])
    for line in (read_text(file) or "").splitlines():
        with suppress(ValueError):  # Git passes over a malformed pattern too.
            valid += GitIgnoreSpec.from_lines([line])
    return [(folder.as_posix().rstrip("/") + "/", valid)]


def _ignored(path: str, ignores: list[_Ignores]) -> bool:
    for folder, patterns in reversed(ignores):
        if (verdict := patterns.check_file(path[len(folder) :]).include) is not None:
            return verdict
    return False
