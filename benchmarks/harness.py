"""What every benchmark shares: an installation of its own, timing, and how figures are printed.

Run one as `python -m benchmarks.NAME`. Django is set up by `installation()` or `attach()`, so
import Carbon's modules after calling one of them.
"""

import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import django

from carbon.local import binaries
from carbon.local.ports import free_ports
from carbon.local.servers import Minio, Postgres, Valkey


def attach() -> None:
    """For a child process, which inherits the installation's settings."""
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "carbon.settings")
    django.setup()


@contextmanager
def installation(phase: str = "P5") -> Iterator[None]:
    """With a tenant `bench` and its service `bench-app`."""
    with servers():
        _found(phase)
        yield


@contextmanager
def servers() -> Iterator[None]:
    """Durable and empty, in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="carbon-bench-") as name, ExitStack() as running:
        folder, programs = Path(name), binaries.install()
        os.environ.update(
            CARBON_HOME=name,
            CARBON_SECRET_KEY=secrets.token_hex(32),
            AWS_EC2_METADATA_DISABLED="true",
        )
        for kind, port in zip((Postgres, Valkey, Minio), free_ports(3), strict=True):
            server = kind(
                folder / kind.name, folder / f"{kind.name}.log", port, secrets.token_hex(16)
            )
            server.start(programs)
            running.callback(server.stop)
            server.wait_until_ready()
            os.environ.update(server.settings)
        attach()
        yield
        disconnect()


def disconnect() -> None:
    from django.db import connections

    for connection in connections.all():
        connection.close()
        connection.close_pool()


def _found(phase: str) -> None:
    from django.core.management import call_command

    from governance.access.grants import grant
    from governance.access.principals import create_first_owners, create_principal
    from governance.datasets.tenants import create_tenant, take_over
    from governance.models import Phase, Principal, Privilege

    call_command("migrate", verbosity=0, skip_checks=True)
    take_over(Phase(phase))
    [owner] = create_first_owners({"owner": ""})
    app = create_principal("bench-app", Principal.Kind.SERVICE, actor=owner)
    grant(app, Privilege, create_tenant("bench", "Bench", actor=owner), actor=owner)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds of each. They take turns, so that a busy moment falls on all alike."""
    times = [[seconds(work) for work in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(statistics.median, zip(*times, strict=True)), strict=True))


def peak_megabytes(module: str, *arguments: str) -> float:
    """Runs `python -m module` to its end, and gives its peak resident memory."""
    child = subprocess.Popen([sys.executable, "-m", module, *arguments])
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return usage.ru_maxrss / 1024


def figure(name: str, value: float, unit: str) -> None:
    sys.stdout.write(f"{name:<64}{value:>14,.2f} {unit}\n")
    sys.stdout.flush()


def ratio(
    name: str, value: float, *, at_least: float | None = None, at_most: float | None = None
) -> None:
    note = ""
    if at_least is not None:
        note = f" (target {at_least} or more: {'met' if value >= at_least else 'MISSED'})"
    if at_most is not None:
        note = f" (target {at_most} or less: {'met' if value <= at_most else 'MISSED'})"
    figure(name, value, f"times{note}")
