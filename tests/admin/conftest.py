import pytest

from tests.admin.factories import furnish


@pytest.fixture
def furnished(estate):
    return furnish(estate)
