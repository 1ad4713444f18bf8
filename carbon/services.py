"""How each of Carbon's three long-running programs is started, by `carbon up` or by itself."""

import json
import os
import shutil
import sys
from abc import abstractmethod
from argparse import ArgumentTypeError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.db import connection

from carbon import logs
from carbon.home import Home
from governance.jobs import Queue

NEEDED = ("CARBON_SECRET_KEY", "CARBON_BROKER_URL")
MAX_CONNECTIONS = 1024  # of clients, in each web process
USUAL_DATABASE_CONNECTIONS = 100


@dataclass(frozen=True)
class Service:
    """A Python module and its arguments."""

    arguments: tuple[str, ...]
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-P", "-m", *self.arguments]

    @property
    def environment(self) -> dict[str, str]:
        style, level = _logging()
        ours = {"CARBON_LOG_FORMAT": style, "CARBON_LOG_LEVEL": level, "CELERY_SKIP_CHECKS": "true"}
        return {**os.environ, **ours, **self.variables}


class ServiceCommand(BaseCommand):
    """Refuses bad settings, but not a server that is down: the service waits for that."""

    requires_system_checks = ["settings"]

    @abstractmethod
    def service(self, **options: Any) -> Service: ...

    def handle(self, **options: Any) -> None:
        if missing := [variable for variable in NEEDED if not os.getenv(variable)]:
            raise CommandError(f"Set {' and '.join(missing)}.")
        try:
            service = self.service(**options)
            # In place of this process, so that signals and the exit status are the service's own.
            os.execve(sys.executable, service.command, service.environment)
        except OSError as error:
            raise CommandError(f"Cannot start: {error}") from None


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def web(host: str, port: int, *options: str) -> Service:
    """Describes the web server, and empties the folder where its processes add up their metrics."""
    folder = Home.current().path / "run" / f"web-{port}"
    shutil.rmtree(folder, ignore_errors=True)
    for each in (Home.current().path, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    log_config = folder / "logging.json"
    log_config.write_text(json.dumps(logs.configuration(*_logging())))
    return Service(
        (
            *("granian", "carbon.wsgi:application", "--interface=wsgi", "--no-ws"),
            *(f"--host={host}", f"--port={port}", f"--log-config={log_config}"),
            *(f"--workers={_web_processes()}", f"--blocking-threads={settings.SERVER_THREADS}"),
            # Else the processes divide one backlog, and idle connections soon fill a process.
            f"--backpressure={MAX_CONNECTIONS}",
            "--http2-keep-alive-interval=10000",
            *options,
        ),
        {"PROMETHEUS_MULTIPROC_DIR": str(folder), "CARBON_SERVICE": "web"},
    )


def _web_processes() -> int:
    """Where nothing is set, starts no more than the database has connections for."""
    if "CARBON_WORKERS" in os.environ or settings.DATABASE_CONNECTIONS:
        return int(settings.WORKERS)
    most = USUAL_DATABASE_CONNECTIONS
    parameters = {**connection.get_connection_params(), "connect_timeout": 2}
    with suppress(psycopg.Error), psycopg.connect(**parameters) as database:
        [(most,)] = database.execute("SELECT current_setting('max_connections')::int")
    # A busy process holds two connections for each request that it works on.
    return max(min(settings.WORKERS, int(most) // (2 * settings.THREADS)), 1)


def worker(*, work: int, control: int = 1) -> Service:
    """Describes a worker with this many processes for each queue."""
    processes = {Queue.WORK: work, Queue.CONTROL: control}
    return Service(("carbon.worker", *(f"{queue}={n}" for queue, n in processes.items() if n)))


def scheduler() -> Service:
    # The default scheduler would keep a file, and the database knows what is due.
    options = "--scheduler=celery.beat:Scheduler", f"--loglevel={_logging()[1]}"
    return Service(("celery", "--quiet", "--app=carbon.celery", "beat", *options))


def _logging() -> tuple[str, str]:
    """Returns a service's log format and level: JSON, and more than a command logs."""
    return os.getenv("CARBON_LOG_FORMAT", "json"), os.getenv("CARBON_LOG_LEVEL", "INFO").upper()
