"""Finds offences in SQL, whether it is a file or a string that may as well be a sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from governance.ratchet.config import Config
from governance.ratchet.places import Match, Ratchet, SourceComment

# Stands for the part of a string that is only known when the program runs.
HOLE = "\ufffc"

_TOKEN = re.compile(
    r"""
      (?P<comment> --[^\n]* | /\* )
    | (?P<rows>    (?<=(?i:stdin);)\n .*? (?:\n\\\.|\Z) )
    | (?P<string>  [eE]'(?:[^'\\]++|\\.|'')*+'? | '(?:[^']++|'')*+'? )
    | (?P<dollars> \$(?:[^\W\d]\w*)?\$ )
    | (?P<quoted>  "(?:[^"\n]++|"")*+" | `[^`\n]*+` | \[\w+\] )
    | (?P<hole>    \ufffc | %(?:\(\w+\)|\d+\$)?[sdIL] | \$?\{\w*\} | \$\d+ | \? )
    | (?P<word>    \w[\w$]* )
    | (?P<symbol>  := | \S )
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: str
    # A word or a quoted name in lower case; a string's content as written.
    text: str
    at: int


def tokenize(sql: str, offset: int = 0) -> Iterator[Token]:
    """Splits SQL by PostgreSQL's rules. Unlike a parser, it takes half a statement, or prose."""
    position = 0
    while match := _TOKEN.search(sql, position):
        kind, text, (start, position) = str(match.lastgroup), match[0], match.span()
        if text == "/*":
            position = _end_of_comment(sql, start)
            text = sql[start:position]
        elif kind == "dollars":
            start, end = position, sql.find(text, position)
            end = len(sql) if end < 0 else end
            text, position = sql[start:end], end + len(text)
        elif kind == "string":
            opening = text.index("'") + 1
            start, text = start + opening, text[opening:].removesuffix("'")
        elif kind in ("word", "quoted"):
            text = text.strip('"`[] ').lower()
        if kind != "rows":  # What follows COPY in a dump is data.
            yield Token(kind, text, offset + start)


def _end_of_comment(sql: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(sql)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CLAUSES = _words(
    "select from where join left right inner outer full cross natural union except intersect "
    "and or on using set values returning group order limit offset having window for with"
)
_OPENERS = _CLAUSES | _words(
    "insert update delete merge upsert replace copy truncate table create alter drop lock grant "
    "revoke explain analyze vacuum begin do declare prepare exists execute"
)
_BEFORE_TABLE = _words("from join into update table truncate copy using references analyze vacuum")
_AFTER_TABLE = _CLAUSES | _words(
    "( ) , add alter drop rename enable disable owner cascade restart default overriding "
    "tablesample fetch to in"
)
_SOURCES_OF_ROWS = _words("values value select default with overriding table set")
# A string after one of these is run as SQL.
_BEFORE_CODE = _words("as do execute format := plpgsql")
_ENGLISH = _words("a an the this that your you please failed was should must cannot")
_END = Token("end", "", -1)
_MAX_DEPTH = 8


def scan_sql(
    sql: str, config: Config, *, maybe_prose: bool, offset: int = 0, depth: int = 0
) -> Iterator[Match | SourceComment]:
    tokens: list[Token] = []
    for token in (*tokenize(sql, offset), _END):
        if token.kind == "comment":
            yield SourceComment(token.at, token.text)
        elif token is not _END and token[:2] != ("symbol", ";"):
            tokens.append(token)
        elif tokens:
            statement, tokens = _Statement(tokens, config, maybe_prose), []
            if maybe_prose and statement.is_prose():
                continue
            yield from statement.hits()
            for body in statement.bodies() if depth < _MAX_DEPTH else ():
                yield from scan_sql(
                    body.text, config, maybe_prose=False, offset=body.at, depth=depth + 1
                )


class _Statement:
    def __init__(self, tokens: list[Token], config: Config, maybe_prose: bool) -> None:
        self.tokens, self.config, self.maybe_prose = tokens, config, maybe_prose

    def __getitem__(self, index: int) -> Token:
        return self.tokens[index] if 0 <= index < len(self.tokens) else _END

    def word(self, index: int) -> str:
        """Returns the keyword or symbol there, and never what is in quotes."""
        return self[index].text if self[index].kind in ("word", "symbol") else ""

    def is_prose(self) -> bool:
        words = [token.text for token in self.tokens if token.kind == "word"]
        if not words or words[0] not in _OPENERS:
            return True
        symbols = {token.text for token in self.tokens if token.kind == "symbol"}
        english = _ENGLISH.intersection(words)
        if words[1:3] in (["a", "from"], ["a", "as"]) or "," in symbols:
            english -= {"a"}  # A column may be called that.
        return bool(english) and not symbols & set("*=(") and words[-1] != "a"

    def hits(self) -> Iterator[Match]:
        since = self[0].at
        for index, token in enumerate(self.tokens):
            named = token.kind in ("word", "quoted") and not self._qualifies(index)
            if named and token.text in self.config.births.names and self._is_birth(index):
                yield Match(Ratchet.BIRTHS, token.at, since)
            if named and token.text in self.config.rows.names and self._is_table(index):
                yield Match(Ratchet.ROWS, token.at, since)
            if self.config.credentials.named(token.text):
                yield Match(Ratchet.PERIMETER, token.at, since)

    def bodies(self) -> Iterator[Token]:
        for index, token in enumerate(self.tokens):
            if token.kind in ("string", "dollars"):
                before = self.word(index - 1)
                if (self.word(index - 2) if before == "(" else before) in _BEFORE_CODE:
                    yield token

    def _qualifies(self, index: int) -> bool:
        """Whether the name qualifies another, as the `datasets` of `datasets.id` does."""
        return self.word(index + 1) == "."

    def _before(self, index: int) -> int:
        """The token that introduces a name, past its schema."""
        while self.word(index - 1) == ".":
            index -= 2
        index -= 1
        while self.word(index) in ("only", "if", "not", "exists") or self[index].kind == "hole":
            index -= 1
        return index

    def _is_birth(self, index: int) -> bool:
        before = self._before(index)
        after = index + (3 if self.word(index + 1) == "as" else 1)
        if self.word(after) == "(" and self.word(after + 1) not in _SOURCES_OF_ROWS:
            closes = (n for n in range(after, len(self.tokens)) if self.word(n) == ")")
            after = next(closes, len(self.tokens)) + 1
        match self.word(before - 1), self.word(before):
            case _, "copy":
                return self.word(after) == "from"
            case "merge", "into":
                return "insert" in map(self.word, range(after, len(self.tokens)))
            case "insert" | "upsert" | "replace" | "ignore", "into":
                goes_on = self.word(after) in _SOURCES_OF_ROWS | {"("}
                return goes_on or self[after].kind in ("end", "hole") or not self.maybe_prose
        return False

    def _is_table(self, index: int) -> bool:
        before = self._before(index)
        if self.word(before) == ",":  # In a list of tables, or of columns?
            earlier = map(self.word, range(before, max(before - 200, -1), -1))
            clause = next((word for word in earlier if word in _BEFORE_TABLE | _CLAUSES), "")
            introduced = clause in ("from", "using", "truncate", "table")
        elif self.word(before) == "on":
            introduced = self.word(0) in ("create", "alter", "drop", "grant", "revoke")
        else:
            introduced = self.word(before) in _BEFORE_TABLE
        if not (introduced and self.maybe_prose):
            return introduced
        after = index + 1 + (self.word(index + 1) == "as")
        if self[after].kind in ("word", "quoted") and self.word(after) not in _AFTER_TABLE:
            after += 1  # Its alias.
        return self[after].kind in ("end", "hole") or self.word(after) in _AFTER_TABLE
