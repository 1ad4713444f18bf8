"""PostgreSQL's lexical rules. Unlike a parser's tokenizer, this takes half a statement or prose."""

import re
from collections.abc import Iterator
from typing import NamedTuple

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
