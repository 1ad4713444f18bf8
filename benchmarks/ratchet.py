"""`carbon ratchet check` over 10,000 files, against reading them and against parsing them all."""

import subprocess
import sys
import tempfile
from pathlib import Path

from ast_grep_py import SgRoot

from benchmarks.harness import figure, medians, ratio

FILES, ROUNDS = 10_000, 3

FUNCTION = """
/** Loads one page of {noun}s for a workspace. */
export async function load{n}(workspace: string, page = 0): Promise<Row[]> {{
  const {{ data, error }} = await supabase.from('{noun}s').select('id, name').eq('w', workspace)
  if (error) throw new Error(`Could not create the list of {noun}s: ${{error.message}}`)
  return data.slice(page * {n}, (page + 1) * {n}).map((row) => ({{ ...row, page }}))
}}
"""
OFFENCE = "await sql`INSERT INTO datasets (name)\n VALUES (${name})`\n"


def write_tree(root: Path, *, one_in: int) -> None:
    """Files of 4 kB. One in `one_in` speaks of datasets and must be parsed; one in 100 offends."""
    for number in range(FILES):
        noun = "report" if number % one_in else "dataset"
        source = "".join(FUNCTION.format(noun=noun, n=number + n) for n in range(10))
        path = root / f"package{number // 50}" / f"module{number}.ts"
        path.parent.mkdir(exist_ok=True)
        path.write_text(source if number % 100 else source + OFFENCE)
    (root / ".gitignore").write_text("dist/\n*.log\n.env*\n")


def ratchet(action: str, root: Path) -> str:
    command = [sys.executable, "-m", "carbon.cli", "ratchet", action, str(root)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def compare(root: Path, name: str) -> None:
    assert f"births    {FILES // 100} " in ratchet("init", root)
    paths = list(root.rglob("*.ts"))
    times = medians(
        {
            "check": lambda: ratchet("check", root),
            "read": lambda: sum(len(path.read_bytes()) for path in paths),
            "parse": lambda: all(SgRoot(path.read_text(), "typescript") for path in paths),
        },
        ROUNDS,
    )
    figure(f"Check of {FILES:,} files, {name}", times["check"], "s")
    ratio("  against only reading them", times["check"] / times["read"])
    ratio("  against only parsing them all", times["check"] / times["parse"])


def main() -> None:
    for one_in, name in ((10, "a tenth about datasets"), (1, "all about datasets")):
        with tempfile.TemporaryDirectory(prefix="carbon-bench-") as folder:
            write_tree(Path(folder), one_in=one_in)
            compare(Path(folder), name)
    with tempfile.TemporaryDirectory(prefix="carbon-bench-") as folder:
        ratchet("init", Path(folder))
        times = medians(
            {
                "check": lambda: ratchet("check", Path(folder)),
                "python": lambda: subprocess.run([sys.executable, "-c", ""], check=True),
            },
            rounds=10,
        )
    figure("Check of an empty folder", times["check"] * 1000, "ms")
    ratio("  against starting Python", times["check"] / times["python"])


if __name__ == "__main__":
    main()
