"""Sorts the tests into tiers, and says which of them must share a process.

A test with no mark takes under a second, and `make test` runs it. CI also runs those marked `slow`,
and only `make verify` runs those marked `exhaustive`.
"""

import pytest

# Each of these starts a process, stops a server, or builds the demo.
SLOW_FIXTURES = {"chromium", "demo", "demo_home", "empty_stack", "store_outage", "web", "worker"}
# Each of these takes long to build, so all the tests that use it run in one process.
SHARED_FIXTURES = ("demo_home", "typescript_client", "spark", "demo")
# Groups that take minutes start first, so that no process is left alone with one at the end.
LONG_FILES = ("conformance/test_kit.py", "local/test_upgrade.py", "security/matrix/test_matrix.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames) or item.get_closest_marker("exhaustive"):
            item.add_marker(pytest.mark.slow)
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=lambda item: [_group(item) != name for name in SHARED_FIXTURES + LONG_FILES])


def _group(item):
    file = item.path.as_posix().rpartition("/tests/")[2]
    return next((name for name in SHARED_FIXTURES if name in item.fixturenames), file)
