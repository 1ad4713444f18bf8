from threading import Thread

import pytest
from django.core.handlers.wsgi import WSGIHandler
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler

from tests.governance.iceberg_rest.engine import Engine


@pytest.fixture
def engine(estate):
    """Holds every privilege on the tenant `east`."""
    return Engine(estate)


@pytest.fixture
def uri(planes, settings):
    """The Iceberg REST API over real HTTP, served from this process."""
    settings.ALLOWED_HOSTS = ["127.0.0.1", "testserver"]
    with ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler) as server:
        server.set_app(WSGIHandler())
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/iceberg"
        server.shutdown()
