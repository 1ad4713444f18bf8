import pytest

from tests.console.furniture import furnish


@pytest.fixture
def furnished(estate):
    return furnish(estate)
