"""Code that reads one table from an engine. Names are quoted, and no token is ever in it."""

from dataclasses import dataclass

SPARK_PACKAGES = (
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.11.0",
    "org.apache.iceberg:iceberg-aws-bundle:1.11.0",
)


@dataclass(frozen=True)
class Address:
    uri: str
    warehouse: str
    namespace: tuple[str, ...]
    table: str


def snippets(address: Address) -> dict[str, str]:
    return {"PyIceberg": _pyiceberg(address), "Spark": _spark(address), "DuckDB": _duckdb(address)}


def _pyiceberg(address: Address) -> str:
    return f"""\
import os
from pyiceberg.catalog.rest import RestCatalog

catalog = RestCatalog(
    "carbon",
    uri={address.uri!r},
    warehouse={address.warehouse!r},
    token=os.environ["CARBON_TOKEN"],
)
table = catalog.load_table({(*address.namespace, address.table)!r})
print(table.scan(limit=10).to_arrow())"""


def _spark(address: Address) -> str:
    name = ".".join(_quoted(part, "`") for part in (*address.namespace, address.table))
    # Spark expands ${...} even between backticks.
    literal = '\n    .config("spark.sql.variable.substitute", "false")' if "${" in name else ""
    return f"""\
import os
from pyspark.sql import SparkSession

carbon = "spark.sql.catalog.carbon"
spark = (
    SparkSession.builder
    .config("spark.jars.packages", "{SPARK_PACKAGES[0]},"
                                   "{SPARK_PACKAGES[1]}")
    .config("spark.sql.extensions",
            "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions")
    .config(carbon, "org.apache.iceberg.spark.SparkCatalog")
    .config(carbon + ".type", "rest")
    .config(carbon + ".uri", {address.uri!r})
    .config(carbon + ".warehouse", {address.warehouse!r})
    .config(carbon + ".token", os.environ["CARBON_TOKEN"])
    .config(carbon + ".header.X-Iceberg-Access-Delegation", "vended-credentials"){literal}
    .getOrCreate()
)
spark.table({f"carbon.{name}"!r}).show(10)"""


def _duckdb(address: Address) -> str:
    warehouse, uri = _quoted(address.warehouse, "'"), _quoted(address.uri, "'")
    name = ".".join(_quoted(part, '"') for part in (".".join(address.namespace), address.table))
    nested = ", SUPPORT_NESTED_NAMESPACES true" if len(address.namespace) > 1 else ""
    return f"""\
CREATE SECRET carbon (TYPE iceberg, TOKEN 'PASTE YOUR TOKEN');
ATTACH {warehouse} AS carbon (TYPE iceberg, SECRET carbon, ENDPOINT {uri}{nested});
SELECT * FROM carbon.{name} LIMIT 10;"""


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark
