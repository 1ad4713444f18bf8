"""`{{ finding.summary|prose }}` is that stored English in the reader's language."""

from django import template

from governance.language.prose import translated

register = template.Library()


@register.filter
def prose(text: object) -> str:
    return "" if text is None else translated(text)
