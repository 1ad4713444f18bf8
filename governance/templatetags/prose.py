"""Stored English in the reader's language: `{{ finding.summary|prose }}`, `{{ state|label }}`."""

from django import template

from governance.i18n import label, translated, word
from governance.models import EstateMessage

register = template.Library()
register.filter(label)
register.filter(word)


@register.filter
def prose(text: object) -> str:
    return "" if text is None else translated(text)


@register.filter
def estate_prose(text: str | None) -> str:
    """`prose`, for a sync's error or an access event's reason, which the estate's tables hold."""
    return translated(EstateMessage.find(text)) if text else ""
