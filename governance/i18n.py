"""Chooses the console's language, and shows messages and labels in it."""

from datetime import datetime
from typing import Annotated, Any

from django.conf import settings
from django.http import HttpRequest
from django.middleware.locale import LocaleMiddleware
from django.utils import timesince, translation
from pydantic import WrapValidator
from pydantic_core import to_jsonable_python

from storage.messages import Message, fill, ngettext, pack, unpack

# A field of a Pydantic model that may hold a message. One of type `str` keeps only the English.
Translatable = Annotated[
    str, WrapValidator(lambda text, check: text if isinstance(text, Message) else check(text))
]


class ConsoleLocaleMiddleware(LocaleMiddleware):
    """Leaves the APIs in English, and puts `CARBON_LANGUAGE` before the browser's preference."""

    def __call__(self, request: HttpRequest) -> Any:
        if request.path_info.startswith("/api/"):
            return self.get_response(request)
        if settings.CONSOLE_LANGUAGE:
            request.META["HTTP_ACCEPT_LANGUAGE"] = settings.CONSOLE_LANGUAGE
        # Django would leave the language active for the thread's next request.
        with translation.override(settings.LANGUAGE_CODE):
            return super().__call__(request)


def translated(text: object) -> str:
    """Gives a message in the active language, and any other text as it is."""
    message = str(text)
    if not isinstance(message, Message):
        return message
    if not (message.params or message.plural):
        return word(message.id)
    params = {name: translated(param) for name, param in message.params.items()}
    if message.plural:
        return fill(translation.ngettext(message.id, *message.plural), params)
    return fill(translation.gettext(message.id), params)


def word(value: object) -> str:
    """Translates one of Carbon's own words, such as `rolled-back`, or spells it as the API does.

    Its message is in `labels`, or is the capitalized label of a choice.
    """
    name, spaced = str(value), _spaced(value)
    for english in (name, spaced, spaced.capitalize()):
        if (said := translation.gettext(english)) != english:
            return said if english in (name, spaced) else said[0].lower() + said[1:]
    return name


def label(name: object) -> str:
    """As `word`, but `caught_up` reads `caught up` in English too."""
    said = word(name)
    return _spaced(name) if said == str(name) else said


def _spaced(name: object) -> str:
    return str(name).replace("_", " ").replace("-", " ")


def plural(count: int, noun: str) -> str:
    """Counts a noun, as in `3 tables`. The noun must be among `labels.NOUNS`."""
    one = "{n:,} " + noun
    return ngettext(one, f"{one}s", count)


def time_since(then: datetime, now: datetime | None = None) -> str:
    """Django's `timesince` as a message, so that it can be stored."""
    with translation.override("en"):
        count, unit = timesince.timesince(then, now, depth=1).split()
    return plural(int(count), unit.removesuffix("s"))


def as_json(dump: Any) -> Any:
    """Makes JSON values of a Pydantic dump as `mode="json"` would, but keeps its messages."""
    return unpack(to_jsonable_python(pack(dump)))
