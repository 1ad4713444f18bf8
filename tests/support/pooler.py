"""PgBouncer, set to do what Supabase's pooler does in session mode."""

import os
import shutil
import signal
import socket
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from carbon.local.children import Child
from carbon.local.ports import LOOPBACK, free_ports
from carbon.local.servers import NOBODY
from tests.support.servers import postgres

SESSIONS = 15
# Supabase's time-out is two minutes. A shorter one shows sooner whether Carbon lifts its own.
ON_CONNECT = "SET statement_timeout = 5000; SET extra_float_digits = 0"


@dataclass(frozen=True)
class Pooler:
    port: int
    logins: dict[str, str]
    log: Path
    pid: int

    def url(self, role, database):
        return f"postgresql://{role}:{self.logins[role]}@{LOOPBACK}:{self.port}/{database}"

    def admit(self, role, password):
        """A role that was made after it started."""
        self.logins[role] = password
        with self.log.with_name("users").open("a") as users:
            users.write(f'"{role}" "{password}"\n')
        os.kill(self.pid, signal.SIGHUP)

    @property
    def refusals(self):
        return self.log.read_text().count("no more connections allowed")


@contextmanager
def pooler(logins):
    """In front of every database of this run's PostgreSQL. `logins` are passwords, by role.

    It refuses the sixteenth client, and drops the options of a connection's start.
    """
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "This test needs PgBouncer: apt install pgbouncer"
    with tempfile.TemporaryDirectory(prefix="carbon-pooler-") as name:
        folder, [port] = Path(name), free_ports(1)
        (folder / "users").write_text("".join(f'"{r}" "{p}"\n' for r, p in logins.items()))
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={LOOPBACK} port={postgres.port} connect_query='{ON_CONNECT}'\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder / 'users'}\npool_mode = session\n"
            f"max_client_conn = {SESSIONS}\ndefault_pool_size = {SESSIONS}\n"
            f"server_reset_query = RESET ALL; SELECT pg_advisory_unlock_all(); DISCARD TEMP;"
            f" DEALLOCATE ALL; {ON_CONNECT}\n"
            "ignore_startup_parameters = options, extra_float_digits\n"
        )
        unprivileged = {"user": NOBODY, "group": NOBODY} if os.geteuid() == 0 else {}
        if unprivileged:  # It will not run as root.
            os.chown(folder, NOBODY, NOBODY)
        command = [program, folder / "pgbouncer.ini"]
        child = Child("PgBouncer", command, log=folder / "log", env={}, **unprivileged)
        try:
            child.wait_until(lambda: _listens(port))
            yield Pooler(port, logins, folder / "log", child.pid)
        finally:
            child.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
