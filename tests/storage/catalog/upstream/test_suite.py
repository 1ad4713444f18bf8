"""What any catalog must do, over the stand-in for Lakekeeper."""

import pytest

from tests.storage.catalog.test_adoption import *  # noqa: F403
from tests.storage.catalog.test_concurrency import *  # noqa: F403
from tests.storage.catalog.test_moves import *  # noqa: F403
from tests.storage.catalog.test_tables import *  # noqa: F403
from tests.storage.catalog.test_warehouses import *  # noqa: F403

pytestmark = pytest.mark.slow
