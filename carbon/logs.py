"""Logs go to stderr: as one JSON object a line for machines, or as text for a terminal."""

import logging
from datetime import UTC, datetime
from typing import Any

import orjson
from celery import current_task

from governance.jobs import is_periodic
from governance.tracing import request_id

FORMATS = ("json", "text")
LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")

# Below WARNING they print secrets (an answer of STS, a signed URL), or routine chatter.
_QUIET = (
    "axes",
    "boto3",
    "botocore",
    "celery.beat",
    "celery.worker.request",
    "celery.worker.strategy",
)


def configuration(style: str, level: str) -> dict[str, Any]:
    if style not in FORMATS:
        raise ValueError(f"CARBON_LOG_FORMAT must be one of {', '.join(FORMATS)}.")
    if level.upper() not in LEVELS:
        raise ValueError(f"CARBON_LOG_LEVEL must be one of {', '.join(LEVELS)}.")
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {
            "json": {"()": f"{__name__}.JsonFormatter"},
            "text": {"()": f"{__name__}.TextFormatter"},
        },
        "filters": {"no_periodic": {"()": f"{__name__}.SkipPeriodicSuccess"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": style}},
        "root": {"handlers": ["stderr"], "level": level.upper()},
        "loggers": {
            **{name: {"level": "WARNING"} for name in _QUIET},
            "celery.app.trace": {"filters": ["no_periodic"]},
            # Each request has its line already. This one adds the traceback of a failure.
            "django.request": {"level": "ERROR"},
            # Even their warnings may quote a destination's URL.
            "urllib3": {"level": "ERROR"},
            "apprise": {"level": "WARNING", "propagate": False},
        },
    }


class JsonFormatter(logging.Formatter):
    """Writes a record as one JSON object, to which `extra={"fields": {...}}` adds."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _encodable(record.getMessage()),
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        if request := request_id():
            line["request_id"] = request
        if record.exc_info:
            line["exception"] = _encodable(self.formatException(record.exc_info))
        return orjson.dumps(line, default=str).decode()


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        heading = self.formatTime(record), record.levelname, record.name, request_id()
        return " ".join([*filter(None, heading), record.message])


class SkipPeriodicSuccess(logging.Filter):
    """Leaves out the routine lines of periodic tasks."""

    def filter(self, record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO or not is_periodic(current_task)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
