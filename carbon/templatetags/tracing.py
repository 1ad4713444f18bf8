"""For error pages, which Django renders with no request."""

from django import template

from governance.tracing import request_id

register = template.Library()
register.simple_tag(request_id)
