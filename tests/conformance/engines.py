"""Stock DuckDB and Trino, attached to a tenant as the catalog `carbon`. Neither has a storage key.

Each is a function from a statement to its rows, which are sorted.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import requests

from benchmarks import peers
from carbon.local.ports import LOOPBACK, free_ports
from governance.admin.views.iceberg import Address, snippets
from tests.conformance.jvm import keyless_environment

DUCKDB, TRINO = Path(__file__).with_name("duckdb"), Path(__file__).with_name("trino")


class EngineError(Exception):
    pass


@contextmanager
def running_duckdb(scratch, tenant):
    """It is set up by the console's snippet."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", scratch]
    subprocess.run([*install, "--requirement", DUCKDB / "requirements.txt"], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command = [sys.executable, "-I", DUCKDB / "shell.py", scratch]
    with subprocess.Popen(command, env=keyless_environment(), **pipes) as shell:

        def sql(statement):
            shell.stdin.write(json.dumps(statement) + "\n")
            answer = json.loads(shell.stdout.readline())
            if "error" in answer:
                raise EngineError(answer["error"])
            return sorted(map(tuple, answer["rows"]))

        snippet = snippets(Address(tenant.uri, tenant.warehouse, ("default",), "any"))["DuckDB"]
        sql(snippet.replace("PASTE YOUR TOKEN", tenant.token).partition("SELECT")[0])
        yield sql


@contextmanager
def running_trino(scratch, tenant, s3):
    server, plugin = peers.classpath(TRINO / "pom.xml", scratch).split(os.pathsep)
    shutil.unpack_archive(server, scratch)
    with ZipFile(plugin) as jars:  # `unpack_archive` skips names with `..` in them.
        jars.extractall(scratch / "plugin")
    [port], [home] = free_ports(1), scratch.glob("trino-server-core-*")
    _write_properties(
        scratch / "etc/catalog/carbon.properties",
        {
            "connector.name": "iceberg",
            "iceberg.catalog.type": "rest",
            "iceberg.rest-catalog.uri": tenant.uri,
            "iceberg.rest-catalog.warehouse": tenant.warehouse,
            "iceberg.rest-catalog.security": "OAUTH2",
            "iceberg.rest-catalog.oauth2.token": tenant.token,
            "iceberg.rest-catalog.vended-credentials-enabled": "true",
            "fs.native-s3.enabled": "true",
            "s3.endpoint": s3["endpoint"],
            "s3.region": s3["region"],
            "s3.path-style-access": "true",
        },
    )
    _write_properties(
        config := scratch / "etc/config.properties",
        {
            "node.environment": "test",
            "node.bind-ip": LOOPBACK,
            "node.internal-address": LOOPBACK,
            "http-server.http.port": port,
            "discovery.uri": f"http://{LOOPBACK}:{port}",
            "plugin.dir": scratch / "plugin",
            "catalog.config-dir": scratch / "etc/catalog",
        },
    )
    command = [peers.java(24), *peers.JVM, "-XX:TieredStopAtLevel=1", f"-Dconfig={config}"]
    command += [f"-Duser.dir={scratch}", "-Djdk.attach.allowAttachSelf=true"]
    command += ["-cp", f"{home}/lib/*", "io.trino.server.TrinoServer"]
    variables = keyless_environment()
    with peers.serving("Trino", command, port, scratch, variables, probe="/v1/info") as trino:
        deadline = time.monotonic() + 300
        while requests.get(f"{trino.uri}/v1/info", timeout=60).json()["starting"]:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        yield lambda statement: _ask_trino(trino.uri, statement)


def _ask_trino(uri, statement):
    options, rows = {"headers": {"X-Trino-User": "test"}, "timeout": 120}, []
    page = requests.post(f"{uri}/v1/statement", statement.encode(), **options).json()
    while "nextUri" in page:
        page = requests.get(page["nextUri"], **options).json()
        rows += page.get("data", ())
    if "error" in page:
        raise EngineError(page["error"]["message"], page["error"]["failureInfo"].get("cause"))
    return sorted(map(tuple, rows))


def _write_properties(file, properties):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
