"""Finds offences in TypeScript, JavaScript and Python."""

import re
from collections.abc import Iterator

from ast_grep_py import SgNode

from governance.ratchet.config import Config
from governance.ratchet.orms import scan_calls
from governance.ratchet.places import Match, Ratchet, SourceComment
from governance.ratchet.sql import HOLE, scan_sql
from governance.ratchet.syntax import STRINGS, BuiltString, Tree, pieces_of, start, whole_of

_IDENTIFIERS = (
    *("identifier", "property_identifier"),
    *("shorthand_property_identifier", "shorthand_property_identifier_pattern"),
)
# A comment, a docstring, or a line with those that carry on its chain of calls.
_STATEMENT = re.compile(r'/\*(?s:.*?)\*/|"""(?s:.*?)"""|\S.*(?:\n\s*\..*)*')
_NAME = re.compile(r'[\w."]{1,200}')
_MAY_BE_SQL = re.compile(r"(?i)from|join|into|update|table|truncate|copy|using|on\b|analyze|vacuum")
_MAY_INSERT = re.compile(r"(?i)into|copy")
# In a shell command or an environment file: `$NAME`, `${NAME}` or `NAME=value`.
_VARIABLE = re.compile(r"(?<=\$)\w+|(?<=\$\{)\w+|\b\w++(?==)")


def scan_code(
    source: str, language: str, config: Config, wanted: set[Ratchet]
) -> Iterator[Match | SourceComment]:
    tree = Tree(source, language)
    yield from _offences(tree, config, wanted)
    if "carbon-ratchet" in source:
        yield from (SourceComment(start(node), node.text()) for node in tree.find("comment"))
    for offset, statement in _unparsed(tree, source):
        for hit in _offences(Tree(statement, language), config, wanted):
            if isinstance(hit, Match):
                yield Match(hit.ratchet, offset + hit.at, offset + hit.since)


def _offences(tree: Tree, config: Config, wanted: set[Ratchet]) -> Iterator[Match | SourceComment]:
    if wanted - {Ratchet.PERIMETER}:
        yield from scan_calls(tree, config, wanted)
    if Ratchet.ROWS in wanted or (Ratchet.BIRTHS in wanted and _MAY_INSERT.search(tree.source)):
        yield from _in_sql(tree, config)
    if Ratchet.PERIMETER in wanted:
        yield from _credentials(tree, config)


def _unparsed(tree: Tree, source: str) -> Iterator[tuple[int, str]]:
    """Yields each statement that a syntax error swallowed, to be parsed again by itself."""
    read_to = 0
    for error in tree.find("ERROR"):
        span = error.range()
        begin = max(source.rfind("\n", 0, span.start.index) + 1, read_to)
        for statement in _STATEMENT.finditer(source, begin):
            if statement.start() >= span.end.index:
                break
            read_to = statement.end()
            yield statement.start(), statement[0]


def _in_sql(tree: Tree, config: Config) -> Iterator[Match | SourceComment]:
    strings = (string for string in tree.find(*STRINGS) if _MAY_BE_SQL.search(string.text()))
    for whole in dict.fromkeys(map(whole_of, strings)):
        if _is_documentation(whole):
            continue
        text = BuiltString()
        for piece, origin in pieces_of(whole):
            if isinstance(piece, str):
                text.add(piece, origin)
            else:
                text.add(_interpolated(tree, piece, config), origin, verbatim=False)
        for found in scan_sql(text.value, config, maybe_prose=True):
            if isinstance(found, SourceComment):
                yield SourceComment(text.origin(found.at), found.text)
            elif found.ratchet != Ratchet.PERIMETER:
                yield Match(found.ratchet, text.origin(found.at), start(whole))


def _interpolated(tree: Tree, expression: SgNode, config: Config) -> str:
    """Returns a constant's value if that is a name, a model's table, or else a hole."""
    *_, last = steps = tree.chain(expression)
    if last.arguments and len(last.arguments) == 1:  # `sql.identifier(TABLE)` and the like.
        expression = last.arguments[0]
    if (value := tree.literal(expression)) is not None:
        return value if _NAME.fullmatch(value) else HOLE
    names = [step.name for step in steps if step.name not in ("_meta", "db_table", "__tablename__")]
    for tables in (config.births, config.rows):
        if names and tables.is_model(names[-1]):
            return tables.names[0]
    return HOLE


def _credentials(tree: Tree, config: Config) -> Iterator[Match]:
    credentials = config.credentials
    for node in tree.find(*_IDENTIFIERS, *STRINGS):
        if not credentials.may_be_in(node.text().lower()):
            continue
        if node.kind() in _IDENTIFIERS:
            found = [start(node)] if credentials.named(node.text()) else []
        elif _is_documentation(node):
            found = []
        else:
            found = [
                origin + word.start()
                for piece, origin in pieces_of(node)
                if isinstance(piece, str)
                for word in _names_in(piece, whole=tree.literal(node) == piece)
                if credentials.named(word[0])
            ]
        yield from (Match(Ratchet.PERIMETER, at, start(node)) for at in found)


def _names_in(piece: str, *, whole: bool) -> list[re.Match[str]]:
    """Finds a name that is the whole string, or variables in it, but no name in a sentence."""
    alone = re.fullmatch(r"\w+", piece) if whole else None
    return [alone] if alone else list(_VARIABLE.finditer(piece))


def _is_documentation(string: SgNode) -> bool:
    """Whether the string stands as a statement, as a docstring does."""
    parent = string.parent()
    return parent is not None and parent.kind() == "expression_statement"
