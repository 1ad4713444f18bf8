"""One real Spark, on loopback, that holds no storage key."""

import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.peers import classpath
from carbon.local.ports import LOOPBACK, free_ports
from tests.conformance.jvm import keyless_environment

POM = Path(__file__).with_name("spark") / "pom.xml"
EXTENSIONS = "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
VENDED, SIGNED = "vended-credentials", "remote-signing"


@dataclass(frozen=True)
class Spark:
    session: Any
    pid: int
    connect_url: str  # The same JVM serves Spark Connect.

    def attach(self, name, tenant, way=VENDED):
        """Makes the tenant a catalog of this session, in place of any other of that name."""
        # Spark reads a name's settings only once, and would keep the earlier catalog.
        self.session._jsparkSession.sessionState().catalogManager().reset()
        for key, value in catalog_settings(name, tenant, way).items():
            self.session.conf.set(key, value)
        return name

    def sql(self, statement):
        """The rows as tuples, sorted."""
        return sorted(tuple(row) for row in self.session.sql(statement).collect())


def catalog_settings(name, tenant, way=VENDED):
    catalog = f"spark.sql.catalog.{name}"
    return {
        catalog: "org.apache.iceberg.spark.SparkCatalog",
        f"{catalog}.type": "rest",
        f"{catalog}.uri": tenant.uri,
        f"{catalog}.warehouse": tenant.warehouse,
        f"{catalog}.token": tenant.token,
        f"{catalog}.header.X-Iceberg-Access-Delegation": way,
    }


@contextmanager
def running_spark(scratch):
    from pyspark.sql import SparkSession

    [port] = free_ports(1)
    settings = {
        "spark.master": "local[2]",
        "spark.driver.extraClassPath": classpath(POM, scratch),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true",
        "spark.driver.memory": "1g",
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.connect.grpc.binding.port": port,
        "spark.local.dir": scratch,
        "spark.sql.warehouse.dir": scratch / "warehouse",
        "spark.sql.extensions": EXTENSIONS,
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": 1,
        "spark.default.parallelism": 1,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    builder = SparkSession.builder.config(map={key: str(each) for key, each in settings.items()})
    local = {"SPARK_LOCAL_IP": LOOPBACK, "PYSPARK_PYTHON": sys.executable}
    with patch.dict(os.environ, keyless_environment() | local, clear=True):
        session = builder.getOrCreate()
    jvm = session.sparkContext._gateway.proc
    try:
        yield Spark(session, jvm.pid, f"sc://{LOOPBACK}:{port}")
    finally:
        session.stop()
        jvm.stdin.close()  # It lives for as long as this pipe.
        jvm.wait(60)
