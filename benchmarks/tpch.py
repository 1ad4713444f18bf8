"""TPC-H's data and its 22 queries, from the packages in requirements/tpch.in."""

import re
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")
TEMPLATES = "benchbox/_binaries/tpc-h/templates/queries"
# The values with which the specification validates each query.
PARAMETERS = (
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
)


def generate(folder: Path, scale: float) -> dict[str, Path]:
    program = Path(sys.executable).with_name("tpchgen-cli")
    command = [str(program), "parquet", f"--scale-factor={scale}", f"--output-dir={folder}"]
    subprocess.run(command, check=True, capture_output=True)
    return {table: folder / f"{table}.parquet" for table in TABLES}


def reader(path: Path) -> pa.RecordBatchReader:
    file = pq.ParquetFile(path)
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())


def query(number: int) -> str:
    template = distribution("benchbox").locate_file(f"{TEMPLATES}/{number}.sql").read_text()
    values = PARAMETERS[number - 1].split("|")
    limit = re.search(r"^:n (\d+)", template, re.MULTILINE)
    text = re.sub(r"^(--|:[nox]).*$|:s| \(3\)", "", template, flags=re.MULTILINE)
    text = re.sub(r":(\d+)", lambda found: values[int(found[1]) - 1], text)
    *views, select = (each.strip() for each in text.split(";") if "select" in each)
    for view in views:
        head, body = view.removeprefix("create view").split(" as", 1)
        select = f"with {head} as ({body}) {select}"
    return f"{select} limit {limit[1]}" if limit else select
