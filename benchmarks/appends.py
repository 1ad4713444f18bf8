"""What one-row appends leave in the bucket, and what one costs, as a table's history grows.

python -m benchmarks.appends [--few APPENDS] [--many APPENDS] [--rounds N]
"""

import argparse
import cProfile
import pstats
import statistics
import sys
import time
from collections import Counter

from benchmarks.harness import figure, installation, ratio

YOUNG = 100
KINDS = {
    ".metadata.json": "metadata files",
    "-snap.avro": "manifest lists",
    "-m.avro": "manifests",
    ".parquet": "data",
}


class Appender:
    """A new table with the default policies, written through the door."""

    def __init__(self, name: str) -> None:
        from governance.datasets.commits import table_of
        from governance.door.v1 import Shape, open_dataset
        from governance.gate.births import NewObject, create_object
        from governance.models import Principal

        app = Principal.objects.get(name="bench-app")
        shape = Shape.parse([{"name": "id", "type": "long"}, {"name": "tail", "type": "string"}])
        dataset = create_object(NewObject(workspace="bench", name=name, shape=shape), actor=app)
        self._handle, self.count = open_dataset(dataset.id, actor=app), 0
        self._location = table_of(dataset).loaded.location

    def append(self) -> tuple[float, float]:
        """Seconds on the clock, and of this process's CPU."""
        clock, cpu = time.perf_counter(), time.process_time()
        self._handle.append([{"id": self.count, "tail": f"N{self.count}"}])
        self.count += 1
        return time.perf_counter() - clock, time.process_time() - cpu

    def grow_to(self, appends: int) -> None:
        while self.count < appends:
            self.append()

    def report_metadata(self) -> float:
        from storage.objects import open_store

        sizes = Counter[str]()
        for file in open_store().list(self._location):
            sizes[next(kind for end, kind in KINDS.items() if file.key.endswith(end))] += file.size
        for kind in KINDS.values():
            figure(f"After {self.count:,} appends: {kind}", sizes[kind] / 1e6, "MB")
        return (sizes.total() - sizes["data"]) / self.count


def compare(young: Appender, old: Appender, rounds: int) -> None:
    """They take turns, so that a busy moment falls on both alike."""
    counts = young.count, old.count
    times = [(young.append(), old.append()) for _ in range(rounds)]
    for index, unit in enumerate(("ms", "ms of Carbon's CPU")):
        costs = [statistics.median(pair[side][index] for pair in times) for side in (0, 1)]
        for count, cost in zip(counts, costs, strict=True):
            figure(f"An append after {count:,}", cost * 1000, unit)
        ratio(f"  {counts[1]:,} to {counts[0]:,}", costs[1] / costs[0], at_most=1.5)


def show_growth(young: Appender, old: Appender, rounds: int) -> None:
    """Prints the functions whose own time grew most with the history."""
    grown = Counter[str]()
    for table, sign in ((young, -1), (old, 1)):
        with cProfile.Profile() as profile:
            table.grow_to(table.count + rounds)
        for (file, __, name), facts in vars(pstats.Stats(profile))["stats"].items():
            grown[f"{file.rpartition('/')[2]} {name}"[-58:]] += sign * facts[2] / rounds  # type: ignore[assignment]
    sys.stdout.write("Where the longer history costs more, under the profiler:\n")
    for name, seconds in grown.most_common(8):
        figure(f"  {name}", seconds * 1000, "ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--few", type=int, default=500)
    parser.add_argument("--many", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=64)
    options = parser.parse_args()
    with installation():
        young, old, each = Appender("young"), Appender("old"), []
        for appends in (options.few, options.many):
            old.grow_to(appends)
            each.append(old.report_metadata())
            figure("  metadata for each append", each[-1] / 1000, "kB")
        ratio(f"  {options.many:,} to {options.few:,}", each[1] / each[0], at_most=1.25)
        young.grow_to(YOUNG)
        compare(young, old, options.rounds)
        show_growth(young, old, options.rounds)


if __name__ == "__main__":
    main()
