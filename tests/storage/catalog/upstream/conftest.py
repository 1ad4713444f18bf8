import pytest

from tests.storage.catalog.upstream.stand_in import standing_in


@pytest.fixture
def lakekeeper(planes):
    with standing_in() as server:
        yield server


@pytest.fixture
def backend(lakekeeper, settings):
    settings.CATALOGS = (lakekeeper.config(),)
    return "lakekeeper"
