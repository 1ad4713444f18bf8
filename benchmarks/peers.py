"""Other Iceberg REST catalogs, from Maven, on loopback.

They need Linux, Maven and a JDK. Nessie needs Java 21 or later.
"""

import fcntl
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from carbon.local.children import Child
from carbon.local.ports import LOOPBACK, free_ports
from carbon.local.servers import answers

JAVA = Path(__file__).with_name("peers_java")
BUILD_CLASSPATH = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"
# Without a choice, a JVM on a small machine may pick the serial collector.
JVM = ("-Xmx2g", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true")
LISTENING, LOOPBACK_IN_PROC = "0A", "0100007F"

Settings = Mapping[str, str]


@dataclass(frozen=True)
class Served:
    name: str
    port: int
    root: str
    pid: int

    @property
    def uri(self) -> str:
        return f"http://{LOOPBACK}:{self.port}{self.root}"


@contextmanager
def iceberg_server(folder: Path, settings: Settings) -> Iterator[Served]:
    """Iceberg's RESTCatalogServer over its JDBC catalog. `settings` are the `CARBON_*` variables
    of a PostgreSQL, in which it gets a database, and of a store, in which it gets `iceberg/`."""
    jars = os.pathsep.join(jar for jar in _jars(folder) if "nessie-quarkus" not in jar)
    source = JAVA / "LoopbackCatalogServer.java"
    subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", folder, source], check=True)
    url, user, password = _new_database(settings, "iceberg")
    catalog = {
        "catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "uri": url,
        "jdbc.user": user,
        "jdbc.password": password,
        "jdbc.schema-version": "V1",
        "clients": "16",
        "warehouse": f"s3://{settings['CARBON_S3_BUCKET']}/iceberg",
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "client.region": settings["CARBON_S3_REGION"],
        "s3.endpoint": settings["CARBON_S3_ENDPOINT"],
        "s3.path-style-access": "true",
        "s3.access-key-id": settings["CARBON_S3_ACCESS_KEY_ID"],
        "s3.secret-access-key": settings["CARBON_S3_SECRET_ACCESS_KEY"],
    }
    variables = {
        "CATALOG_" + key.upper().replace("-", "__").replace(".", "_"): value
        for key, value in catalog.items()
    }
    [port] = free_ports(1)
    main = "org.apache.iceberg.rest.LoopbackCatalogServer"
    command = ["java", *JVM, "-cp", f"{folder}{os.pathsep}{jars}", main, str(port)]
    with serving("RESTCatalogServer", command, port, folder, variables) as served:
        yield served


@contextmanager
def nessie(folder: Path, settings: Settings) -> Iterator[Served]:
    """As `iceberg_server`, with `nessie/`."""
    [runner] = [jar for jar in _jars(folder) if "nessie-quarkus" in jar]
    url, user, password = _new_database(settings, "nessie")
    port, management = free_ports(2)
    s3 = "nessie.catalog.service.s3.default-options"
    properties = {
        "quarkus.http.host": LOOPBACK,
        "quarkus.http.port": port,
        "quarkus.management.host": LOOPBACK,
        "quarkus.management.port": management,
        "quarkus.http.access-log.enabled": "false",
        "quarkus.otel.sdk.disabled": "true",
        "quarkus.log.level": "WARN",
        "nessie.version.store.type": "JDBC2",
        "nessie.version.store.persist.jdbc.datasource": "postgresql",
        "quarkus.datasource.postgresql.jdbc.url": url,
        "quarkus.datasource.postgresql.username": user,
        "quarkus.datasource.postgresql.password": password,
        "nessie.catalog.default-warehouse": "peer",
        "nessie.catalog.warehouses.peer.location": f"s3://{settings['CARBON_S3_BUCKET']}/nessie",
        f"{s3}.region": settings["CARBON_S3_REGION"],
        f"{s3}.endpoint": settings["CARBON_S3_ENDPOINT"],
        f"{s3}.path-style-access": "true",
        f"{s3}.access-key": "urn:nessie-secret:quarkus:store-key",
        "store-key.name": settings["CARBON_S3_ACCESS_KEY_ID"],
        "store-key.secret": settings["CARBON_S3_SECRET_ACCESS_KEY"],
    }
    file = folder / "nessie.properties"
    file.touch(mode=0o600)
    file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    command = [java(21), *JVM, f"-Dquarkus.config.locations={file}", "-jar", runner]
    with serving("Nessie", command, port, folder, {}, root="/iceberg") as served:
        yield served


@contextmanager
def serving(
    name: str,
    command: Sequence[str],
    port: int,
    folder: Path,
    variables: Settings,
    *,
    root: str = "",
    probe: str = "/v1/config",
) -> Iterator[Served]:
    """Yields a server that answers, and has been seen to listen on loopback alone."""
    env = {"PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true", **variables}
    child = Child(name, command, log=folder / f"{name}.log", env=env, grace=3)
    try:
        child.wait_until(lambda: answers(port, root + probe), seconds=300)
        require_loopback(name, child.pid)
        yield Served(name, port, root, child.pid)
    finally:
        child.stop()


def require_loopback(name: str, pid: int) -> None:
    if (addresses := _listening(pid)) != {LOOPBACK_IN_PROC}:
        raise RuntimeError(f"{name} must listen on loopback alone. /proc/net has {addresses}.")


def classpath(pom: Path, scratch: Path) -> str:
    """The jars that a pom names, which Maven fetches into its own cache."""
    listing = scratch / "classpath"
    maven("-f", pom, BUILD_CLASSPATH, f"-Dmdep.outputFile={listing}", cwd=scratch)
    return listing.read_text()


def maven(*arguments: str | Path, cwd: Path) -> None:
    with Path(__file__).open() as lock:  # Two at once can damage Maven's cache.
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = ["mvn", "-B", "-q", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr


def family(pid: int) -> list[Path]:
    """The /proc folders of a process and of its children."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = (folder / "stat").read_text().rpartition(")")[2].split()[1]
            if str(pid) in (folder.name, parent):
                found.append(folder)
    return found


def _listening(pid: int) -> set[str]:
    held = set()
    for handle in (each for folder in family(pid) for each in (folder / "fd").iterdir()):
        with suppress(OSError):
            held.add(str(handle.readlink()))
    tables = Path("/proc/net").glob("tcp*")
    sockets = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {
        fields[1].partition(":")[0]
        for fields in sockets
        if fields[3] == LISTENING and f"socket:[{fields[9]}]" in held
    }


def java(least: int) -> str:
    """That of JAVA_HOME or the PATH, or else another that the system has."""
    on_path = Path(shutil.which("java") or "/").resolve().parent.parent
    for home in (Path(os.environ.get("JAVA_HOME", on_path)), *Path("/usr/lib/jvm").glob("*")):
        with suppress(OSError):
            version = re.search(r'JAVA_VERSION="(\d+)', (home / "release").read_text())
            if version and int(version[1]) >= least:
                return str(home / "bin/java")
    raise RuntimeError(f"Found no Java {least} or later. Set JAVA_HOME to one.")


def _jars(folder: Path) -> list[str]:
    return classpath(JAVA / "pom.xml", folder).split(os.pathsep)


def _new_database(settings: Settings, name: str) -> tuple[str, str, str]:
    """Its JDBC URL, user and password."""
    with psycopg.connect(settings["CARBON_DATABASE_URL"], autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
    url = urlsplit(settings["CARBON_DATABASE_URL"])
    return f"jdbc:postgresql://{url.hostname}:{url.port}/{name}", url.username, url.password
