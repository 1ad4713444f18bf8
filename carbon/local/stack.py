"""Starts the servers and Carbon's own processes in order, watches them, and stops them."""

import json
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from django.conf import settings

from carbon import services
from carbon.home import Home, write_private
from carbon.local import binaries, logins, probes
from carbon.local.children import Child
from carbon.local.errors import StackError
from carbon.local.ports import LOOPBACK, free_ports, require_free
from carbon.local.servers import Minio, Postgres, Server, Valkey

SERVERS: dict[str, type[Server]] = {"postgres": Postgres, "valkey": Valkey, "minio": Minio}

# Work cut short is sent again, so Carbon's own processes need little time to stop.
APPLICATION_GRACE_SECONDS = 3
WORKER_PROCESSES = 3
MAX_LOG_BYTES = 10 * 1024**2
OLD_LOGS = 3


class Stack:
    def __init__(self, home: Home, *, port: int, lease: int, say: Callable[[str], None]) -> None:
        self.home, self.port, self.lease, self.say = home, port, lease, say
        self.url = f"http://{LOOPBACK}:{port}"
        self.servers: list[Child] = []
        self.application: list[Child] = []

    def start(self, *, demo: bool, attach: Mapping[str, Path] = {}) -> dict[str, Any]:
        """Starts everything, and returns what was written to local.json."""
        require_free(self.port)
        # From here on, this process and its children read the same settings.
        os.environ.update(self._start_servers(), CARBON_HOME=str(self.home.path))
        os.environ["CARBON_URL"] = os.getenv("CARBON_URL") or self.url
        variables = {name: os.environ[name] for name in os.environ if name.startswith("CARBON_")}
        write_private(self.home.settings, variables)
        probes.load_settings()
        probes.require_database()
        probes.require_broker()

        self.say("Preparing the database")
        for mode, file in attach.items():
            mapping = f"--mapping={file.resolve()}"
            self._manage("estate", "attach", f"--mode={mode}", mapping, stdout=None)
        # Asked here first, because a process that finds nothing to do still takes seconds.
        if not (self.home.logins.exists() and probes.is_migrated()):
            self._manage("migrate", "--skip-checks")  # The checks would import every view.
        if not (self.home.logins.exists() and probes.is_set_up(demo=demo)):
            flags = ["--demo"] if demo else []
            self._manage("setup", *flags, "--logins", str(self.home.logins), stdout=None)

        self.say("Starting the web server, the worker and the scheduler")
        self._start_application()
        local = self._describe()
        self._wait_for_application()
        write_private(self.home.local, local)
        return local

    def watch(self) -> None:
        """Rotates the logs until a child dies, and then raises."""
        while True:
            self._check()
            rotate_logs(self.home.path / "logs")
            time.sleep(0.2)

    def stop(self) -> None:
        self.home.local.unlink(missing_ok=True)
        with ThreadPoolExecutor() as threads:
            for children in (self.application, self.servers):
                list(threads.map(Child.stop, children))

    def _check(self) -> None:
        # Servers first: when one dies it is the cause, and what used it is a symptom.
        for child in self.servers + self.application:
            child.check()

    def _start_servers(self) -> dict[str, str]:
        passwords = self._secrets()
        secret_key = os.environ.get("CARBON_SECRET_KEY") or passwords["django"]
        variables = {"CARBON_SECRET_KEY": secret_key}
        needed = [name for name, kind in SERVERS.items() if not any(map(os.getenv, kind.named_by))]
        if not needed:
            return variables
        programs = binaries.install(self.say)
        ports = [port for port in free_ports(len(needed) + 1) if port != self.port]
        servers = [
            SERVERS[name](
                folder=self.home.path / name,
                log=self.home.path / "logs" / f"{name}.log",
                port=ports.pop(),
                password=passwords[name],
                leases=[self.lease],
            )
            for name in needed
        ]
        self.say("Starting " + ", ".join(server.name for server in servers))
        for server in reversed(servers):  # PostgreSQL last: its first start blocks for a while
            server.start(programs)
            self.servers.append(server.child)
        for server in servers:
            server.wait_until_ready()
            variables |= server.settings
        return variables

    def _secrets(self) -> dict[str, str]:
        if not self.home.secrets.exists():
            fresh = {name: secrets.token_hex(20) for name in SERVERS}
            write_private(self.home.secrets, {**fresh, "django": secrets.token_hex(32)})
        try:
            return dict(json.loads(self.home.secrets.read_text()))
        except ValueError as error:
            raise StackError(f"{self.home.secrets} is damaged: {error}") from None

    def _manage(self, command: str, *arguments: str, **options: Any) -> None:
        program = [sys.executable, "-P", "-m", "carbon.cli", command, *arguments]
        self._child(command, program, os.environ, **options).finish(meanwhile=self._check)

    def _child(self, name: str, command: list[str], env: Mapping[str, str], **more: Any) -> Child:
        return Child(
            f"the {name} process",
            command,
            log=self.home.path / "logs" / f"{name}.log",
            # On SIGTERM the worker hands its tasks back to the broker instead of finishing them.
            env={**env, "REMAP_SIGTERM": "SIGQUIT"},
            grace=APPLICATION_GRACE_SECONDS,
            leases=[self.lease],
            **more,
        )

    def _start_application(self) -> None:
        require_free(self.port)  # granian would share the port with another granian
        for name, service in {
            "scheduler": services.scheduler(),
            "worker": services.worker(work=min(WORKER_PROCESSES, settings.WORKER_PROCESSES)),
            "web": services.web(LOOPBACK, self.port),
        }.items():
            self.application.append(self._child(name, service.command, service.environment))

    def _wait_for_application(self) -> None:
        _, worker, web = self.application
        web.wait_until(lambda: probes.web_is_ready(self.port), meanwhile=self._check)
        worker.wait_until(probes.worker_answers, meanwhile=self._check)
        if not probes.census_has_ended():
            self.say("Waiting for the first census")
            worker.wait_until(probes.census_has_ended, seconds=900, meanwhile=self._check)
        worker.wait_until(probes.all_are_heard, meanwhile=self._check)
        probes.disconnect()

    def _describe(self) -> dict[str, Any]:
        return {
            "url": self.url,
            "database_url": os.environ["CARBON_DATABASE_URL"],
            "s3": {
                "endpoint": settings.S3_ENDPOINT,
                "region": settings.S3_REGION,
                "bucket": settings.S3_BUCKET,
                "access_key_id": settings.S3_ACCESS_KEY_ID,
                "secret_access_key": settings.S3_SECRET_ACCESS_KEY,
            },
            "logins": logins.still_valid(self.home),
        }


def rotate_logs(folder: Path, largest: int = MAX_LOG_BYTES) -> None:
    """Keeps the logs from filling the disk.

    It copies and truncates, since the writers cannot be told to reopen. They append, so they go
    on at the new end. A line written between the two steps is lost.
    """
    for log in folder.glob("*.log"):
        with suppress(OSError):  # A log that cannot be rotated is no reason to stop serving.
            if log.stat().st_size <= largest:
                continue
            old = [log.with_name(f"{log.name}.{n}") for n in range(1, OLD_LOGS + 1)]
            for newer, older in reversed(list(pairwise(old))):
                if newer.exists():
                    newer.replace(older)
            shutil.copy(log, old[0])
            os.truncate(log, 0)
