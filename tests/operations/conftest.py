import pytest

from governance.notices import delivery
from tests.operations.receivers import mail_server, receiving


@pytest.fixture
def hook(settings, monkeypatch):
    """The one destination, `hook`."""
    monkeypatch.setattr(delivery, "TURN_SECONDS", 900)  # However busy the machine is.
    with receiving() as receiver:
        settings.NOTIFY = {"hook": receiver.webhook}
        settings.URL = "https://carbon.example.com"
        yield receiver


@pytest.fixture
def chat(hook, settings):
    with receiving() as receiver:
        settings.NOTIFY["chat"] = receiver.mattermost
        yield receiver


@pytest.fixture
def mailbox(hook, settings):
    with mail_server() as mailbox:
        settings.NOTIFY["mail"] = "mailto:owners@example.com"
        settings.SMTP_URL, settings.EMAIL_FROM = mailbox.url, "carbon@example.com"
        yield mailbox
