"""`{% csrf_token %}`, which also says when its page was drawn. See `admin.submissions`."""

from django import template
from django.template.defaulttags import CsrfTokenNode
from django.utils.html import format_html

register = template.Library()


@register.simple_tag(takes_context=True)
def csrf_token(context: template.Context) -> str:
    token = CsrfTokenNode().render(context)
    if drawn := getattr(context.get("request"), "drawn", None):
        return format_html(
            '{}<input type="hidden" name="drawn" value="{}">', token, drawn.isoformat()
        )
    return token
