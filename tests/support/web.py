"""The real web server alone, with one thread, on the test's own database."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from carbon.local.ports import free_ports


@pytest.fixture
def web(estate):
    """Its port."""
    [port] = free_ports(1)
    options = ["--interface=wsgi", "--no-ws", "--host=127.0.0.1", f"--port={port}"]
    command = [sys.executable, "-m", "granian", "carbon.wsgi:application", *options]
    with subprocess.Popen([*command, "--blocking-threads=1"], env=os.environ) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()
