"""Finds the text that modules and templates mark for gettext, with no need of GNU gettext."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from babel.messages import Message
from django.utils.translation.template import templatize

MARKER = re.compile(r"_|(?P<plural>n)?(?P<context>p)?gettext(_lazy|_noop)?")
STRING = r"""u?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
CALL = re.compile(rf"\b(?:_|n?p?gettext)\({STRING}(?:, {STRING})*")


def marked_in(file: Path) -> Iterator[Message]:
    source = file.read_text(encoding="utf-8")
    if file.suffix != ".py":  # Django turns a template into calls, with filler between them.
        source = "\n".join(f"{call})" for call in CALL.findall(templatize(source)))
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
        if marker := MARKER.fullmatch(ast.unparse(call.func).rpartition(".")[2]):
            texts = [each.value for each in call.args if isinstance(each, ast.Constant)]
            if texts:
                context = str(texts.pop(0)) if marker["context"] else None
                forms = tuple(map(str, texts[:2]))
                yield Message(forms if marker["plural"] else forms[0], context=context)
