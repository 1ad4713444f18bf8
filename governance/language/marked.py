"""Finds the text that modules and templates mark for gettext, with no need of GNU gettext."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from babel.messages import Message, extract
from django.utils.translation.template import templatize

KEYWORDS = extract.DEFAULT_KEYWORDS | {
    "gettext_lazy": None,
    "gettext_noop": None,
    "ngettext_lazy": extract.DEFAULT_KEYWORDS["ngettext"],
    "pgettext_lazy": extract.DEFAULT_KEYWORDS["pgettext"],
}


def marked_in(file: Path) -> Iterator[Message]:
    source = file.read_text(encoding="utf-8")
    if file.suffix != ".py":
        # Django turns a template into calls, indented as no Python could be.
        source = "\n".join(line.strip() for line in templatize(source).splitlines())
    found = extract.extract("python", BytesIO(source.encode()), KEYWORDS)
    for _line, text, _comments, context in found:
        yield Message(text, context=context)
