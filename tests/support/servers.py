"""This run's own PostgreSQL, Valkey and MinIO, started when a test first needs them.

Their addresses are chosen and Django is set up on import, so that any test module or conftest may
import models.
"""

import atexit
import gc
import os
import secrets
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import django
import pytest
from django.conf import settings
from django.contrib.auth.hashers import PBKDF2PasswordHasher

from carbon.local import binaries
from carbon.local.ports import free_ports
from carbon.local.servers import Minio, Postgres, Valkey

FOLDER = Path(tempfile.mkdtemp(prefix="carbon-tests-"))
atexit.register(shutil.rmtree, FOLDER, ignore_errors=True)


class LeanMinio(Minio):
    """Spends memory to save CPU, which is what limits a run."""

    def _spawn(self, *command, env, **options):
        return super()._spawn(*command, env=env | {"GOGC": "400", "GOMAXPROCS": "1"}, **options)


postgres, valkey, minio = SERVERS = [
    kind(
        folder=FOLDER / kind.name,
        log=FOLDER / f"{kind.name}.log",
        port=port,
        password=secrets.token_hex(16),
        durable=False,
    )
    for kind, port in zip((Postgres, Valkey, LeanMinio), free_ports(3), strict=True)
]


def without_settings(environment):
    """The environment, less all that could lead to another installation."""
    kept = {"CARBON_CACHE", "CARBON_CONDA_CHANNEL"}
    return {
        name: value
        for name, value in environment.items()
        if name in kept or not name.startswith("CARBON_")
    }


for name in os.environ.keys() - without_settings(os.environ).keys():
    del os.environ[name]
os.environ.update(
    postgres.settings | valkey.settings | minio.settings,
    CARBON_HOME=str(FOLDER / "home"),
    CARBON_SECRET_KEY=secrets.token_hex(32),
    DJANGO_SETTINGS_MODULE="carbon.settings",
    AWS_EC2_METADATA_DISABLED="true",
    CELERY_SKIP_CHECKS="true",
    # See docs/how-to/connect-an-engine.md: PyIceberg's threads would swap each other's signer.
    FSSPEC_S3_SKIP_INSTANCE_CACHE="true",
)
# Importing and collecting make millions of objects that all stay.
gc.set_threshold(100_000)
django.setup()
# Or each new test client would index every static file.
settings.WHITENOISE_AUTOREFRESH = True
# The usual million take a third of a second for each password.
PBKDF2PasswordHasher.iterations = 1000
# A parallel test process that inherited this would set Django up early, on this process's servers.
del os.environ["DJANGO_SETTINGS_MODULE"]


@pytest.fixture(scope="session")
def servers():
    programs = binaries.install()
    with ExitStack() as running:
        for server in reversed(SERVERS):
            server.start(programs)
            running.callback(server.stop)
        for server in SERVERS:
            server.wait_until_ready()
        yield


@contextmanager
def stopped(server):
    """`with stopped(minio): ...` is an outage. The server comes back with its data and port."""
    server.stop()
    try:
        yield
    finally:
        server.start(binaries.install())
        server.wait_until_ready()


@pytest.fixture
def store_outage(planes):
    """`with store_outage(): ...` runs its body with the object store stopped."""
    return lambda: stopped(minio)
