import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from io import BytesIO
from zipfile import ZipFile

import pytest
import zstandard

from carbon.local import binaries
from carbon.local.errors import StackError
from carbon.local.ports import LOOPBACK
from tests.support.stack import Stack

PINS = json.loads(binaries.LOCK.read_text())["platforms"]["linux-64"]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """An empty cache, and a channel on loopback that serves the folder returned."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    with HTTPServer((LOOPBACK, 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("CARBON_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("CARBON_CONDA_CHANNEL", f"http://{LOOPBACK}:{server.server_port}")
        yield folder
        server.shutdown()


def installed():
    return [path for path in binaries.cache_folder().iterdir() if path.is_dir()]


@pytest.mark.slow
def test_a_failed_download_is_a_plain_message_and_installs_nothing(mirror, tmp_path):
    stack = Stack(tmp_path / "home").launch()

    assert stack.wait() == 1
    assert "The download of the servers failed" in stack.output
    assert "404" in stack.output
    assert "Traceback" not in stack.output
    assert stack.processes() == {}
    assert installed() == []


def test_a_package_with_another_hash_is_refused(mirror):
    forged = BytesIO()
    with ZipFile(forged, "w") as archive:
        archive.writestr("pkg-forged.tar.zst", zstandard.compress(bytes(1024)))
    for pin in PINS:
        (mirror / pin["file"]).parent.mkdir(exist_ok=True)
        (mirror / pin["file"]).write_bytes(forged.getvalue())

    with pytest.raises(StackError, match="hash mismatch"):
        binaries.install()
    assert installed() == []


def test_the_lock_names_no_address():
    assert "://" not in binaries.LOCK.read_text()
