"""Stored English in the reader's language: `{{ finding.summary|prose }}`, `{{ state|label }}`."""

from django import template

from governance.language.prose import label, translated, word

register = template.Library()
register.filter(label)
register.filter(word)


@register.filter
def prose(text: object) -> str:
    return "" if text is None else translated(text)
