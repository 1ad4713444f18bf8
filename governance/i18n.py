"""Shows messages and labels in the reader's language."""

from datetime import datetime
from typing import Annotated, Any

from django.utils import timesince, translation
from pydantic import WrapValidator
from pydantic_core import to_jsonable_python

from governance.language.prose import label, translated, word
from storage.messages import Message, ngettext, pack, unpack

__all__ = ["Translatable", "as_json", "label", "plural", "time_since", "translated", "word"]

# A field of a Pydantic model that may hold a message. One of type `str` keeps only the English.
Translatable = Annotated[
    str, WrapValidator(lambda text, check: text if isinstance(text, Message) else check(text))
]


def as_json(dump: Any) -> Any:
    """What Pydantic's `mode="json"` would make of a dump, but with its messages kept."""
    return unpack(to_jsonable_python(pack(dump)))


def plural(count: int, noun: str) -> str:
    """Such as `3 tables`. The noun must be among `labels.NOUNS`."""
    return ngettext(f"{{n:,}} {noun}", f"{{n:,}} {noun}s", count)


def time_since(then: datetime, now: datetime | None = None) -> str:
    """Django's `timesince` as a message, so that it can be stored."""
    with translation.override("en"):
        count, unit = timesince.timesince(then, now, depth=1).split()
    return plural(int(count), unit.removesuffix("s"))
