"""The three embedded servers. Passwords reach them by file or environment, never by argument."""

import hmac
import os
import secrets
import shutil
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, ClassVar

import psycopg
import redis
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError
from redis.backoff import NoBackoff
from redis.retry import Retry

from carbon.local.children import Child
from carbon.local.errors import StackError
from carbon.local.minio_users import make_users
from carbon.local.ports import LOOPBACK

ACCOUNT = "carbon"
# Runs users' SQL on the `postgres` engine, and has no other rights.
SQL_ROLE = "carbon_sql"
NOBODY = 65534


def answers(port: int, path: str, host: str = LOOPBACK) -> bool:
    """Whether a GET on loopback gives 200. Ignores any proxy in the environment."""
    connection = HTTPConnection(LOOPBACK, port, timeout=5)
    with suppress(OSError, HTTPException), closing(connection):
        connection.request("GET", path, headers={"Host": host})
        return connection.getresponse().status == 200
    return False


@dataclass
class Server(ABC):
    name: ClassVar[str]
    # Where one of these is set, the user has a server of their own.
    named_by: ClassVar[tuple[str, ...]]

    folder: Path
    log: Path
    port: int
    password: str = field(repr=False)
    durable: bool = True
    leases: Sequence[int] = ()
    child: Child = field(init=False, repr=False)

    @property
    @abstractmethod
    def settings(self) -> dict[str, str]:
        """The variables that lead Carbon to this server."""

    def start(self, programs: Path) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.child = self._launch(programs)

    def wait_until_ready(self) -> None:
        self.child.wait_until(self._ready)

    def stop(self) -> None:
        self.child.stop()

    @abstractmethod
    def _launch(self, programs: Path) -> Child: ...

    @abstractmethod
    def _ready(self) -> bool: ...

    def _spawn(self, *command: str | Path, env: dict[str, str], **options: Any) -> Child:
        # The user's own PG* or MINIO_* variables are meant for other servers.
        env = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC", **env}
        options = {"cwd": self.folder, **options}
        return Child(self.name, command, log=self.log, env=env, leases=self.leases, **options)


class Postgres(Server):
    name = "PostgreSQL"
    named_by = ("CARBON_DATABASE_URL",)

    @property
    def settings(self) -> dict[str, str]:
        own = f"postgresql://{SQL_ROLE}:{self._sql_password}@{LOOPBACK}:{self.port}/postgres"
        engine = os.getenv("CARBON_SQL_POSTGRES_URL", own)
        return {"CARBON_DATABASE_URL": self.url(), "CARBON_SQL_POSTGRES_URL": engine}

    @property
    def _sql_password(self) -> str:
        return hmac.new(self.password.encode(), SQL_ROLE.encode(), "sha256").hexdigest()

    def url(self, database: str = "carbon") -> str:
        return f"postgresql://{ACCOUNT}:{self.password}@{LOOPBACK}:{self.port}/{database}"

    def wait_until_ready(self) -> None:
        super().wait_until_ready()
        with psycopg.connect(self.url("postgres"), autocommit=True) as server:
            if not server.execute("SELECT FROM pg_database WHERE datname = 'carbon'").rowcount:
                server.execute("CREATE DATABASE carbon")
            if not server.execute(f"SELECT FROM pg_roles WHERE rolname = '{SQL_ROLE}'").rowcount:
                server.execute(f"""
                    CREATE ROLE {SQL_ROLE} LOGIN PASSWORD '{self._sql_password}';
                    ALTER ROLE {SQL_ROLE} SET temp_file_limit = '2GB'
                """)

    def _launch(self, programs: Path) -> Child:
        handle = os.open(self.folder, os.O_RDONLY)
        try:
            root = os.geteuid() == 0
            folder, options = self._without_root(programs, handle) if root else (self.folder, {})
            if not (self.folder / "data").exists():
                self._initialise(programs, folder, options)
            if self.leases:
                # The lease proves that no earlier server lives. PostgreSQL would go by the process
                # id in this file, which a zombie or a stranger may hold after a crash.
                (self.folder / "data/postmaster.pid").unlink(missing_ok=True)
            return self._spawn(
                programs / "postgres",
                *("-D", folder / "data"),
                *(f"--{name}={value}" for name, value in self._configuration().items()),
                env={},
                stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave
                **options,
            )
        finally:
            os.close(handle)

    def _configuration(self) -> dict[str, object]:
        durability = "on" if self.durable else "off"
        return {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",  # a socket's path has room for about 100 bytes
            "max_connections": 300,
            "jit": "off",
            "fsync": durability,
            "full_page_writes": durability,
        }

    def _without_root(self, programs: Path, handle: int) -> tuple[Path, dict[str, Any]]:
        """Returns the folder and options with which PostgreSQL runs as `nobody`: it refuses root.

        That user may be unable to walk to the folder. Linux lets it start from an inherited
        descriptor, so no folder above has to be opened up.
        """
        for parent in programs.parents:
            if not parent.stat().st_mode & 0o001:
                raise StackError(
                    f"PostgreSQL cannot run as root, and no other user can reach its programs "
                    f"under {parent}. Unset CARBON_CACHE, or set it to a folder that all may read."
                )
        if self.folder.stat().st_uid != NOBODY:
            for path in [*self.folder.rglob("*"), self.folder]:
                os.lchown(path, NOBODY, NOBODY)
        folder = Path(f"/proc/self/fd/{handle}") if sys.platform == "linux" else self.folder
        return folder, {"user": NOBODY, "group": NOBODY, "extra_groups": [], "pass_fds": [handle]}

    def _initialise(self, programs: Path, folder: Path, options: dict[str, Any]) -> None:
        # Built aside, so that an interrupted first start leaves no half of a cluster.
        shutil.rmtree(self.folder / "new", ignore_errors=True)
        password = self.folder / "password"
        password.write_text(self.password)
        password.chmod(0o644)  # for `nobody`; the folder is private
        try:
            self._spawn(
                programs / "initdb",
                f"--pgdata={folder / 'new'}",
                f"--username={ACCOUNT}",
                f"--pwfile={folder / 'password'}",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--locale-provider=builtin",
                "--builtin-locale=C.UTF-8",
                "--no-instructions",
                *([] if self.durable else ["--no-sync"]),
                env={},
                **options,
            ).finish()
        finally:
            password.unlink()
        (self.folder / "new").rename(self.folder / "data")

    def _ready(self) -> bool:
        try:
            psycopg.connect(self.url("postgres"), connect_timeout=5).close()
        except psycopg.OperationalError as error:
            if "password authentication failed" in str(error):
                raise StackError(
                    f"PostgreSQL in {self.folder} refuses the password in the home's secrets.json. "
                    "Restore that file, or start with a new CARBON_HOME."
                ) from None
            return False
        return True


class Valkey(Server):
    name = "Valkey"
    named_by = ("CARBON_BROKER_URL",)

    @property
    def settings(self) -> dict[str, str]:
        return {"CARBON_BROKER_URL": self.url()}

    def url(self) -> str:
        return f"redis://:{self.password}@{LOOPBACK}:{self.port}/0"

    def _launch(self, programs: Path) -> Child:
        configuration = self.folder / "valkey.conf"
        configuration.touch(mode=0o600)
        configuration.write_text(
            f"bind {LOOPBACK}\n"
            f"port {self.port}\n"
            f"requirepass {self.password}\n"
            f"appendonly {'yes' if self.durable else 'no'}\n"
            'save ""\n'
        )
        return self._spawn(programs / "valkey-server", configuration.name, env={})

    def _ready(self) -> bool:
        try:
            once = Retry(NoBackoff(), 0)
            with redis.Redis.from_url(self.url(), socket_timeout=5, retry=once) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


def _random_key() -> Credentials:
    return Credentials(secrets.token_hex(10), secrets.token_hex(20))


@dataclass
class Minio(Server):
    name = "MinIO"
    named_by = ("CARBON_S3_ENDPOINT", "CARBON_S3_ACCESS_KEY_ID")  # Amazon S3 needs no endpoint

    bucket: str = field(default_factory=lambda: os.environ.get("CARBON_S3_BUCKET", "lakehouse"))
    region: str = "us-east-1"
    # Made anew at each start, and kept nowhere.
    root: Credentials = field(default_factory=_random_key, repr=False)

    @property
    def own(self) -> Credentials:
        return Credentials(self._derived("own name")[:20], self.password)

    @property
    def vending(self) -> Credentials:
        return Credentials("carbon-vending", self._derived("vending secret")[:40])

    @property
    def settings(self) -> dict[str, str]:
        return {
            "CARBON_S3_ENDPOINT": f"http://{LOOPBACK}:{self.port}",
            "CARBON_S3_REGION": self.region,
            "CARBON_S3_BUCKET": self.bucket,
            "CARBON_S3_ACCESS_KEY_ID": self.own.access_key,
            "CARBON_S3_SECRET_ACCESS_KEY": self.password,
            "CARBON_VENDING_ACCESS_KEY_ID": self.vending.access_key,
            "CARBON_VENDING_SECRET_ACCESS_KEY": self.vending.secret_key,
        }

    def client(self) -> Any:
        import boto3  # slow to import, and a restart does not need it
        from botocore.config import Config

        return boto3.session.Session().client(
            "s3",
            endpoint_url=self.settings["CARBON_S3_ENDPOINT"],
            region_name=self.region,
            aws_access_key_id=self.own.access_key,
            aws_secret_access_key=self.password,
            config=Config(proxies={}),
        )

    def wait_until_ready(self) -> None:
        super().wait_until_ready()
        make_users(self.port, self.region, root=self.root, own=self.own, vending=self.vending)
        if not (self.folder / "data" / self.bucket).exists():
            try:
                self.client().create_bucket(Bucket=self.bucket)
            except (BotoCoreError, ClientError) as error:
                raise StackError(f"Could not create the bucket {self.bucket!r}: {error}") from None

    def _launch(self, programs: Path) -> Child:
        return self._spawn(
            programs / "minio",
            *("server", "data", "--address", f"{LOOPBACK}:{self.port}", "--certs-dir", "certs"),
            env={
                "HOME": str(self.folder),
                "MINIO_ROOT_USER": self.root.access_key,
                "MINIO_ROOT_PASSWORD": self.root.secret_key,
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
                "MINIO_CALLHOME_ENABLE": "off",
            },
        )

    def _ready(self) -> bool:
        return answers(self.port, "/minio/health/cluster")

    def _derived(self, purpose: str) -> str:
        return hmac.digest(self.password.encode(), purpose.encode(), "sha256").hex()
