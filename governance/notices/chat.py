"""Slack, Teams, Discord, Mattermost, Telegram and the other services that Apprise knows."""

import re
from typing import ClassVar

from governance.models import Notice
from governance.notices.channel import TIMEOUT_SECONDS, Undelivered, for_people, link_to

# Each service has its own markup and its own escapes, and some have none. Look-alikes are inert in
# all of them: no mention, no link, no emphasis.
_LOOK_ALIKES = str.maketrans("@<>[]*`~|&\\", "＠‹›［］∗ˋ∼∣＆＼")
_OUTER_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")


class Chat:
    label: ClassVar[str] = "chat"

    def __init__(self, url: str) -> None:
        import apprise  # Slow to import, and only a worker sends.

        self._service = apprise.Apprise()
        if not self._service.add(url) or len(self._service) != 1:
            raise Undelivered("It is not a mailto: address, a webhook or one URL of Apprise's.")

    def send(self, notice: Notice) -> None:
        footer = link_to(notice), for_people(f"Notice {notice.id}")
        with self._service.notify(
            title=inert(f"Carbon: {for_people(notice.title)}"),
            body="\n".join(filter(None, [inert(for_people(notice.text)), *footer])),
            body_format="text",
            timeout=TIMEOUT_SECONDS,
        ) as result:
            if result:
                return
            # Apprise's messages may quote the URL, so only the status is taken from them.
            status = re.search(r"error=(\d{3})\b", " ".join(each.message for each in result.logs()))
        raise Undelivered(
            f"The service answered {status[1]}." if status else "The service did not take it."
        )


def inert(text: str) -> str:
    return _OUTER_UNDERSCORE.sub("＿", text.translate(_LOOK_ALIKES)).replace("://", "∶//")
