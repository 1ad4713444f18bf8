"""Each `CARBON_NOTIFY_NAME` is a destination. Only its name leaves the settings."""

from typing import Any

from django.conf import settings
from django.core import checks

from governance.notices.channel import Channel, Undelivered
from governance.notices.chat import Chat
from governance.notices.mail import Mail
from governance.notices.webhook import Webhook

_BY_SCHEME: dict[str, type[Channel]] = {"mailto": Mail, "http": Webhook, "https": Webhook}


def channel_of(name: str) -> type[Channel]:
    return _BY_SCHEME.get(settings.NOTIFY[name].partition(":")[0].lower(), Chat)


def open_destination(name: str) -> Channel:
    if name not in settings.NOTIFY:
        raise Undelivered("The worker's settings have no destination of this name.")
    return channel_of(name)(settings.NOTIFY[name])


def check_destinations(**options: Any) -> list[checks.CheckMessage]:
    faults: list[checks.CheckMessage] = []
    for name in settings.NOTIFY:
        try:
            open_destination(name)
        except Undelivered as fault:
            message = f"CARBON_NOTIFY_{name.upper()} is not valid. {fault}"
            faults.append(checks.Error(message, id="notices.E001"))
    return faults
