"""Apache Iceberg's own RESTCatalogServer, as an upstream."""

import psycopg
import pytest

from benchmarks import peers
from tests.conformance.jvm import require_java
from tests.support.servers import minio, postgres


@pytest.fixture(scope="session")
def peer(servers, tmp_path_factory):
    """It keeps its rows in the tests' PostgreSQL, and its files in their bucket."""
    require_java()
    folder = tmp_path_factory.mktemp("peer")
    with peers.iceberg_server(folder, postgres.settings | minio.settings) as served:
        yield served


@pytest.fixture
def outside(peer, planes):
    """The URL of a real outside catalog, with nothing in it."""
    with psycopg.connect(postgres.url(), dbname="iceberg") as database:
        database.execute("TRUNCATE iceberg_tables, iceberg_namespace_properties")
    return peer.uri
