"""TPC-H through POST /sql, against bare DuckDB on the same Parquet in the same store.

DuckDB's makers ship no httpfs on PyPI, so the peer reads the store through a PyArrow dataset.
DuckDB on a local copy of the files is the floor. An argument gives another scale factor than 1.
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow.dataset as ds
from pyarrow import fs

from benchmarks import tpch
from benchmarks.harness import figure, installation, medians, ratio

ROUNDS = 3
TRIVIAL_ROUNDS = 40


def main(scale: float, folder: Path) -> None:
    from django.test import Client

    from governance.access.tokens import issue_token
    from governance.door.uploads import create_with_rows
    from governance.gate.births import NewObject
    from governance.models import Principal
    from storage.tables.files import file_io

    app, owner = (Principal.objects.get(name=name) for name in ("bench-app", "owner"))
    token = issue_token(app, "bench", actor=owner)
    client = Client(headers={"Authorization": f"Bearer {token}", "Host": "localhost"})
    store = file_io().fs_by_scheme("s3", None)
    peer, floor = duckdb.connect(), duckdb.connect()
    for name, path in tpch.generate(folder, scale).items():
        table = create_with_rows(
            NewObject(workspace="bench", name=name), tpch.reader(path), actor=app
        )
        data = table.binding.location.removeprefix("s3://") + "/data"
        peer.register(name, ds.dataset(data, filesystem=store))
        (folder / name).mkdir()
        fs.copy_files(data, str(folder / name), source_filesystem=store)
        floor.read_parquet(f"{folder / name}/**/*.parquet").create_view(name)

    def through_gateway(sql: str) -> None:
        answer = client.post(
            "/api/v1/sql", {"workspace": "bench", "sql": sql, "limit": 100_000}, "application/json"
        )
        assert answer.status_code == 200, answer.text

    def timed(sql: str, rounds: int) -> dict[str, float]:
        contenders = {
            "gateway": partial(through_gateway, sql),
            "peer": lambda: peer.execute(sql).fetchall(),
            "floor": lambda: floor.execute(sql).fetchall(),
        }
        return medians(contenders, rounds)

    for sql in ("SELECT 1", "SELECT count(r_name) FROM region"):
        took = timed(sql, TRIVIAL_ROUNDS)
        figure(f"Added to {sql} (target under 100)", 1000 * (took["gateway"] - took["peer"]), "ms")

    times = [timed(tpch.query(number), ROUNDS) for number in range(1, 23)]
    for number, took in enumerate(times, 1):
        ratio(
            f"Q{number}, {took['gateway']:.2f} s, against the peer", took["gateway"] / took["peer"]
        )
    total = {name: sum(took[name] for took in times) for name in times[0]}
    for name, seconds in total.items():
        figure(f"All 22 at scale {scale:g}: {name}", seconds, "s")
    ratio("Against DuckDB on the same store", total["gateway"] / total["peer"], at_most=1.5)
    ratio("Against DuckDB on local copies", total["gateway"] / total["floor"])


if __name__ == "__main__":
    with installation(), TemporaryDirectory() as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else 1, Path(scratch))
