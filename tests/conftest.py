import pytest

# The first plugin sets Django up, so it must stay first.
pytest_plugins = [
    "tests.support.servers",
    "tests.support.planes",
    "tests.support.lock_order",
    "tests.support.queue",
    "tests.support.stack",
    "tests.support.estate",
    "tests.support.web",
    "tests.support.demo",
    "tests.support.browser",
    "tests.support.cleanup",
    "tests.support.tiers",
]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Half a character in a captured log would end a parallel run, which sends reports as UTF-8."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report
