import pytest

from tests.operations.receivers import mail_server, receiving


@pytest.fixture
def hook(settings):
    """The one destination, `hook`."""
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
