"""Messages: English text that remembers its gettext id and params, to be translated when shown.

Django's lazy strings would follow the language of whoever caused them. These are English in APIs,
logs and comparisons, and need no Django. `governance.i18n.translated` shows one.
"""

import json
from collections.abc import Callable, Iterable
from itertools import chain
from string import Formatter
from typing import Any, Self

# In storage, it parts a message's English from the JSON of its id and params.
SEPARATOR = "\x1f"
CLAUSE = "{clause}"


class Message(str):
    """`format`, `+`, `join`, `clause` and `str(error)` keep it one. All else gives plain text."""

    id: str
    params: dict[str, str]  # Already formatted. Each may be a message too.
    plural: tuple[str, int] | None  # The plural id, and the count that chooses the form.

    def __new__(cls, text: str, id_: str = "", params: Any = (), plural: Any = None) -> Self:
        self = super().__new__(cls, text)
        self.id, self.params, self.plural = id_, dict(params), plural and tuple(plural)
        return self

    def __str__(self) -> str:
        return self

    def __add__(self, other: str) -> str:
        return join("", [self, other]) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> str:
        return join("", [other, self]) if isinstance(other, str) else NotImplemented

    def format(self, /, **values: object) -> "Message":  # type: ignore[override]
        """Fills the named placeholders. In a plural message, `{n}` is the count."""
        forms = [self.id]
        if self.plural:
            forms, values = [self.id, self.plural[0]], {"n": self.plural[1], **values}
        params = {
            name: _formatted(values[name], spec, conversion)
            for form in forms
            for __, name, spec, conversion in Formatter().parse(form)
            if name
        }
        return _english(self.id, params, self.plural)


def _(text: object) -> str:
    """Marks a literal for `makemessages`. Given a variable, such as a state, it is looked up."""
    text = str(text)
    return text if isinstance(text, Message) else Message(text, text)


def ngettext(singular: str, plural: str, n: int) -> str:
    """`{n}` is filled already. If there are other placeholders, `format` fills them."""
    message = Message(singular if n == 1 else plural, singular, plural=(plural, n))
    try:
        return message.format()
    except KeyError:
        return message


def join(separator: str, parts: Iterable[object]) -> str:
    """`str.join`, for parts or a separator that may be messages."""
    texts = [str(part) for part in parts]
    if not any(isinstance(text, Message) for text in (separator, *texts)):
        return separator.join(texts)
    params = {str(at): text for at, text in enumerate(texts)}
    template = "{separator}".join(f"{{{at}}}" for at in params)
    return _(template).format(separator=separator, **params)


def clause(sentence: object) -> str:
    """Without its full stop, in any language, to be quoted within another sentence."""
    text = str(sentence)
    return _(CLAUSE).format(clause=text) if isinstance(text, Message) else text.rstrip(".")


def fill(template: str, params: dict[str, str]) -> str:
    pieces = [(text, params.get(name or "", "")) for text, name, *__ in Formatter().parse(template)]
    filled = "".join(chain(*pieces))
    return filled.rstrip(".") if template == CLAUSE else filled


def _english(id_: str, params: dict[str, str], plural: Any) -> Message:
    form = plural[0] if plural and plural[1] != 1 else id_
    return Message(fill(form, params) if params else form, id_, params, plural)


def _formatted(value: object, spec: str | None, conversion: str | None) -> str:
    value = Formatter().convert_field(value, conversion)
    return format(value, spec) if spec else str(value)


def pack(value: Any) -> Any:
    """Text or JSON, with each message as a plain string that `unpack` makes it from again."""
    return _map_strings(_pack, value)


def unpack(value: Any) -> Any:
    return _map_strings(_unpack, value)


def _pack(text: str) -> str:
    # Somebody's own text that has the separator is packed too, so that it passes for no message.
    if isinstance(text, Message) or SEPARATOR in text:
        return SEPARATOR.join([text, json.dumps(_source(text), ensure_ascii=False)])
    return text


def _unpack(packed: str) -> str:
    __, separator, source = packed.rpartition(SEPARATOR)
    try:
        return _from_source(json.loads(source)) if separator else packed
    except (KeyError, TypeError, ValueError):  # An earlier release stored it as it came.
        return packed


def _source(text: str) -> Any:
    if not isinstance(text, Message):
        return text
    params = {name: _source(param) for name, param in text.params.items()}
    return {"id": text.id, "params": params} | ({"plural": text.plural} if text.plural else {})


def _from_source(source: Any) -> str:
    if isinstance(source, str):
        return source
    params = {name: _from_source(param) for name, param in dict(source["params"]).items()}
    return _english(source["id"], params, source.get("plural"))


def _map_strings(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_map_strings(change, k): _map_strings(change, v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(change, each) for each in value]
    return value
