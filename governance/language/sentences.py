"""Finds the prose in a module by its syntax tree. An f-string becomes a message with slots."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

# Literal text, and the expressions between it.
Wording = tuple[str | ast.expr, ...]

PROSE = re.compile(r"[A-Za-z]{2}[,:;.]? [\w{(]|[\w})][,:;.]? \(?[A-Za-z]{2}")
CODE = re.compile(
    r"\b(ALTER|AND|AS|BY|COLLATE|COPY|CREATE|DISTINCT|DROP|FROM|INSERT|IS|NULL|ON|OR|RAISE|SELECT"
    r"|SET|TRUNCATE|UNION|UPDATE|WHEN|WHERE)\b|%s|\\|\w=|::"
)
COLUMN_NAMES = re.compile(r"[a-z ]*_[a-z_ ]*")
# Their text is for a programmer, a log or a machine.
UNSEEN_CALLS = re.compile(
    r"_|n?p?gettext\w*|(log|logger|logging|re)\.\w+|.*\.(SQL|execute|split|startswith|endswith|strftime)"
    r"|(Assertion|Key|Lookup|NotImplemented|Runtime|Type)Error|ImproperlyConfigured"
)
# Arguments whose keys the console shows as labels.
LABELLED = {"index", "catalog", "bucket", "figures"}


@dataclass(frozen=True)
class Sentence:
    """`text` has numbered slots, so that renaming a variable loses no translation."""

    text: str
    slots: tuple[str, ...] = ()


def sentences_in(source: str) -> Iterator[Sentence]:
    return _visit(ast.parse(source))


def _visit(node: ast.AST) -> Iterator[Sentence]:
    match node:
        case ast.Assert() | ast.Expr(ast.Constant()) | ast.keyword("help_text"):
            return
        case ast.Assign([ast.Name("WORDS" | "NOUNS" as name)], ast.Constant(str(listed))):
            yield from (_labels if name == "WORDS" else _counted)(*listed.split())  # borrowed.py
            return
        case ast.Call(func) if UNSEEN_CALLS.fullmatch(ast.unparse(func)):
            return
        case ast.Constant(str()) | ast.JoinedStr() | ast.BinOp(op=ast.Add()) if _is_text(node):
            for wording in _wordings(node):
                sentence = _sentence(wording)
                if _is_prose(sentence.text):
                    yield sentence
                for part in wording:
                    if not isinstance(part, str):
                        yield from _visit(part)
            return
    yield from _implied(node)
    for child in ast.iter_child_nodes(node):
        yield from _visit(child)


def _is_prose(text: str) -> bool:
    """A whole sentence may quote SQL. A mere phrase that does is most likely SQL itself."""
    is_code = text.isupper() or CODE.search(text) or COLUMN_NAMES.fullmatch(text)
    return bool(PROSE.search(text)) and (text.endswith(".") or not is_code)


def _is_text(node: ast.AST) -> bool:
    match node:
        case ast.Constant(str()) | ast.JoinedStr():
            return True
        case ast.BinOp(left, ast.Add(), right) | ast.IfExp(_, left, right):
            return _is_text(left) or _is_text(right)
        case ast.BoolOp(ast.Or(), values):
            return _is_text(values[-1])
    return False


def _wordings(node: ast.expr) -> list[Wording]:
    """Every way in which an expression can read: a condition makes two whole messages."""
    match node:
        case ast.Constant(str(text)):  # Its fields are for `str.format`.
            parts = re.split(r"\{(\w+)(?::,)?\}", text)
            return [tuple(ast.Name(part) if at % 2 else part for at, part in enumerate(parts))]
        case ast.FormattedValue(value, -1, None):
            return _wordings(value)
        case ast.JoinedStr(values):
            return [sum(each, ()) for each in product(*map(_wordings, values))]
        case ast.BinOp(left, ast.Add(), right) if _is_text(node):
            return [head + tail for head, tail in product(_wordings(left), _wordings(right))]
        case ast.IfExp(_, yes, no) if _is_text(node):
            return _wordings(yes) + _wordings(no)
        case ast.BoolOp(ast.Or(), values) if _is_text(node):
            return [wording for value in values for wording in _wordings(value)]
    return [(node,)]


def _sentence(wording: Wording) -> Sentence:
    text, slots, after_slot = "", list[str](), False
    for part in filter(None, wording):
        if isinstance(part, str):
            text += part.replace("{", "{{").replace("}", "}}")
        elif after_slot:  # Nothing tells where one value ends and the next begins.
            slots[-1] += f" + {_source(part)}"
        else:
            text += f"{{{len(slots)}}}"
            slots.append(_source(part))
        after_slot = not isinstance(part, str)
    return Sentence(text.strip().lstrip(",;:. "), tuple(slots))


def _source(value: ast.expr) -> str:
    return ast.unparse(value.value if isinstance(value, ast.FormattedValue) else value)


def _implied(node: ast.AST) -> Iterator[Sentence]:
    """Text that the console shows, though no literal spells it as prose."""
    match node:
        case ast.Call(ast.Name("plural"), [_, ast.Constant(str(noun))]):
            yield from _counted(noun)
        case ast.Call(ast.Attribute(ast.Name("audit"), "record" | "record_each"), args, details):
            yield from _labels(*_literals(args[0]), *(each.arg for each in details))
        case ast.Call(ast.Attribute(ast.Name("Change"), "to"), [_, action, *_]):
            yield from _labels(*_literals(action))
        case ast.keyword("action" | "before" | "after" | "name" | "note", value):
            yield from _labels(*(word for word in _literals(value) if word.isalpha()))
        case ast.keyword(name, value) if name in LABELLED:
            yield from _keys(value)
        case ast.FunctionDef(name) if name in ("apply", "enter", "leave") or "facts" in name:
            for each in ast.walk(node):
                if isinstance(each, ast.Return) and each.value:
                    yield from _keys(each.value)
        case ast.ClassDef():
            yield from _declared(node)


def _declared(node: ast.ClassDef) -> Iterator[Sentence]:
    """A model's choices, and the params and the docstring of a kind of decision."""
    assigned = [each for each in node.body if isinstance(each, ast.Assign)]
    if any(ast.unparse(base).endswith("TextChoices") for base in node.bases):
        values = (word for each in assigned for word in _literals(each.value)[:1])
        yield from _labels(*(value for value in values if re.fullmatch("[a-z_-]+", value)))
    if any(keyword.arg == "frozen" for keyword in node.keywords):
        is_kind = any(ast.unparse(each.targets[0]) == "kind" for each in assigned)
        if is_kind and (docstring := ast.get_docstring(node)):
            yield _sentence((" ".join(docstring.split()),))
        if "BaseModel" not in map(ast.unparse, node.bases):
            fields = (each for each in node.body if isinstance(each, ast.AnnAssign))
            params = (each for each in fields if "ClassVar" not in ast.unparse(each.annotation))
            yield from _labels(*(ast.unparse(param.target) for param in params))


def _keys(node: ast.expr) -> Iterator[Sentence]:
    for each in ast.walk(node):
        if isinstance(each, ast.Dict):
            yield from _labels(*(word for key in each.keys if key for word in _literals(key)))


def _literals(node: ast.expr) -> list[str]:
    wordings = _wordings(node.elts[0] if isinstance(node, ast.Tuple) and node.elts else node)
    return [each[0] for each in wordings if len(each) == 1 and isinstance(each[0], str)]


def _counted(*nouns: str) -> Iterator[Sentence]:
    return (Sentence(f"{{0}} {noun}{s}", ("count",)) for noun in nouns for s in ("", "s"))


def _labels(*names: str | None) -> Iterator[Sentence]:
    return (_sentence((re.sub("[-_]", " ", name),)) for name in names if name)
