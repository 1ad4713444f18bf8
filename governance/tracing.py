"""The id that ties a request to its answer, its log lines and the tasks that it sends."""

import re
from contextvars import ContextVar
from secrets import token_hex

HEADER = "X-Request-Id"

# What a proxy would send. Anything else could forge a log line or break a header.
_ACCEPTABLE = re.compile(r"[A-Za-z0-9._:=+/-]{8,128}")
_current: ContextVar[str] = ContextVar("request_id", default="")


def begin(offered: object = None) -> str:
    """Sets the id until the thread's next request or task, so that it covers a streamed body."""
    chosen = offered if isinstance(offered, str) and _ACCEPTABLE.fullmatch(offered) else None
    _current.set(chosen or token_hex(16))
    return _current.get()


def request_id() -> str:
    return _current.get()
