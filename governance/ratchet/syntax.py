"""What JavaScript's and Python's syntax trees share: chains of calls, names and built strings."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ast_grep_py import SgNode, SgRoot

CALLS = ("call_expression", "new_expression", "call")
MEMBERS = ("member_expression", "attribute")
SUBSCRIPTS = ("subscript_expression", "subscript")
STRINGS = ("string", "template_string")
LISTS = ("array", "list", "tuple")
SUMS = ("binary_expression", "binary_operator")
WRAPPERS = (
    *("parenthesized_expression", "await_expression", "await"),
    *("non_null_expression", "as_expression", "satisfies_expression"),
)
# The kind of node that gives a name, with the fields of the name and of its value.
_BINDERS = {
    "variable_declarator": ("name", "value"),
    "assignment_expression": ("left", "right"),
    "import_specifier": ("alias", "name"),
    "assignment": ("left", "right"),
    "aliased_import": ("alias", "name"),
}
_JAVASCRIPT_KINDS = {
    *("call_expression", "new_expression", "template_string", "property_identifier"),
    *("shorthand_property_identifier", "shorthand_property_identifier_pattern"),
    *("variable_declarator", "assignment_expression", "import_specifier"),
}
_PYTHON_KINDS = {"call", "assignment", "aliased_import"}
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_MAX_HOPS = 8


def start(node: SgNode) -> int:
    return node.range().start.index


def operands(node: SgNode | None) -> list[SgNode]:
    return [each for each in node.named_children() if each.kind() != "comment"] if node else []


def bare(node: SgNode) -> SgNode:
    """Strips the parentheses, `await` and casts round a node."""
    while node.kind() in WRAPPERS and (inner := operands(node)):
        node = inner[0]
    return node


@dataclass(frozen=True)
class ChainLink:
    """One link of `db.from('datasets').insert(row)`. `arguments` is None unless it is called."""

    name: str
    node: SgNode
    arguments: list[SgNode] | None = None


@dataclass
class BuiltString:
    """A string as the program would build it, and where in the file each piece is."""

    value: str = ""
    _starts: list[int] = field(default_factory=list)
    _origins: list[tuple[int, bool]] = field(default_factory=list)

    def add(self, piece: str, origin: int, *, verbatim: bool = True) -> None:
        self._starts.append(len(self.value))
        self._origins.append((origin, verbatim))
        self.value += piece

    def origin(self, offset: int) -> int:
        piece = bisect_right(self._starts, offset) - 1
        origin, verbatim = self._origins[piece]
        return origin + (offset - self._starts[piece] if verbatim else 0)


class Tree:
    def __init__(self, source: str, language: str) -> None:
        self.source, self.is_python = source, language == "python"
        self.root = SgRoot(source, language).root()

    def find(self, *kinds: str) -> list[SgNode]:
        # Asking for a kind that the grammar lacks is an error.
        foreign = _JAVASCRIPT_KINDS if self.is_python else _PYTHON_KINDS
        return self.root.find_all(any=[{"kind": kind} for kind in kinds if kind not in foreign])

    @cached_property
    def _bindings(self) -> dict[str, list[tuple[int, SgNode]]]:
        bindings = defaultdict(list)
        for node in self.find(*_BINDERS):
            name, value = map(node.field, _BINDERS[node.kind()])
            if name and value:
                bindings[name.text()].append((node.range().end.index, value))
        return {name: sorted(each, key=lambda pair: pair[0]) for name, each in bindings.items()}

    def value_of(self, node: SgNode) -> SgNode:
        """What a name was last given above, in this file; else the node itself."""
        for _ in range(_MAX_HOPS):
            node = bare(node)
            if node.kind() not in ("identifier", *MEMBERS):
                break
            given = self._bindings.get(node.text(), [])
            above = bisect_right(given, start(node), key=lambda pair: pair[0])
            # A constant may be defined below the function that uses it.
            if not (above or (given and node.text().isupper())):
                break
            node = given[max(above - 1, 0)][1]
        return bare(node)

    def chain(self, node: SgNode) -> list[ChainLink]:
        """Lists a chain's links from first to last, through variables that hold part of it."""
        steps: list[ChainLink] = []
        arguments, hops = None, 0
        while True:
            node = bare(node)
            if node.kind() in CALLS and (callee := _callee(node)):
                if arguments is None:
                    arguments = operands(node.field("arguments"))
                node = callee
            elif node.kind() in MEMBERS and len(parts := operands(node)) > 1:
                steps.append(ChainLink(parts[-1].text(), parts[-1], arguments))
                node, arguments = parts[0], None
            elif node.kind() in SUBSCRIPTS and (key := self.literal(operands(node)[-1])):
                steps.append(ChainLink(key, operands(node)[-1], arguments))
                node, arguments = operands(node)[0], None
            elif hops < _MAX_HOPS and self._is_link(value := self.value_of(node), node, arguments):
                node, hops = value, hops + 1
            else:
                name = node.text() if node.kind() in ("identifier", "dotted_name") else ""
                return [ChainLink(name, node, arguments), *reversed(steps)]

    def _is_link(self, value: SgNode, name: SgNode, arguments: list[SgNode] | None) -> bool:
        if value == name:
            return False
        if value.kind() in CALLS:
            # `const knex = connect()` says less than the name does; `db.from('t')` says more.
            given = operands(value.field("arguments"))
            made = (callee := _callee(value)) is not None and callee.text()[:1].isupper()
            return arguments is None and (made or bool(given) or "." in value.text())
        return value.kind() in ("identifier", "dotted_name", *MEMBERS)

    def literal(self, node: SgNode) -> str | None:
        """The value of a string with no holes, or of a name for one."""
        node = self.value_of(node)
        if node.kind() not in STRINGS:
            return None
        pieces = list(_pieces(node))
        if any(isinstance(piece, SgNode) for piece, _ in pieces):
            return None
        return "".join(str(piece) for piece, _ in pieces)


def whole_of(string: SgNode) -> SgNode:
    """The sum, or the joined list, that a string is part of."""
    while (parent := string.parent()) and (
        parent.kind() == "parenthesized_expression" or _is_sum(parent) or _is_joined(parent)
    ):
        string = parent
    return string


def pieces_of(whole: SgNode) -> Iterator[tuple[str | SgNode, int]]:
    """Yields a string's text and the expressions between, each with where it starts."""
    waiting: list[SgNode | int] = [whole]
    while waiting:
        if isinstance(node := waiting.pop(), int):
            yield "\n", node
        elif (node := bare(node)).kind() in STRINGS:
            yield from _pieces(node)
        elif _is_sum(node):
            waiting += reversed(operands(node))
        elif _is_joined(node):
            for item in reversed(operands(node)):
                waiting += [start(item), item]
        else:
            yield node, start(node)


def _callee(call: SgNode) -> SgNode | None:
    return call.field("function") or call.field("constructor")


def _is_sum(node: SgNode) -> bool:
    operator = node.field("operator") if node.kind() in SUMS else None
    return node.kind() == "concatenated_string" or (operator is not None and operator.kind() == "+")


def _is_joined(node: SgNode) -> bool:
    """Matches the list of `[...].join(' ')` or of `' '.join([...])`."""
    parent = node.parent() if node.kind() in LISTS else None
    if parent and parent.kind() == "argument_list" and (call := parent.parent()):
        parent = call.field("function")
    return parent is not None and parent.kind() in MEMBERS and parent.text().endswith(".join")


def _pieces(string: SgNode) -> Iterator[tuple[str | SgNode, int]]:
    for part in string.named_children():
        if part.kind() in ("template_substitution", "interpolation"):
            yield next(iter(operands(part)), part), start(part)
        elif part.kind() in ("string_fragment", "string_content", "escape_sequence"):
            yield _ESCAPE.sub(_unescaped, part.text()), start(part)


def _unescaped(escape: re.Match[str]) -> str:
    """Replaces an escape by text of the same length, so that offsets hold."""
    meanings = {"n": " \n", "r": " \n", "t": "  ", "\n": "  ", '"': '" ', "'": " '"}
    return meanings.get(escape[1], escape[0])
