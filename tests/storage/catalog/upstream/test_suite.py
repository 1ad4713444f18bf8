"""What any catalog must do, over a real Lakekeeper or else its stand-in."""

import pytest

from tests.storage.catalog.test_adoption import *  # noqa: F403
from tests.storage.catalog.test_concurrency import *  # noqa: F403
from tests.storage.catalog.test_moves import *  # noqa: F403
from tests.storage.catalog.test_tables import *  # noqa: F403
from tests.storage.catalog.test_warehouses import *  # noqa: F403
from tests.storage.catalog.upstream.real import lakekeeper  # noqa: F401

pytestmark = pytest.mark.slow
