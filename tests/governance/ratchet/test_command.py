import json
import os
import subprocess
import sys

import pytest

from governance.ratchet import scan
from governance.ratchet.command import main

BIRTH = "supabase.from('datasets').insert(row)\n"
OTHER_BIRTH = "db.insertInto('datasets').values(row)\n"
KEY = "use(process.env.R2_SECRET_ACCESS_KEY)\n"


class Repository:
    def __init__(self, root, capsys):
        self.root, self.capsys = root, capsys

    def write(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content.encode() if isinstance(content, str) else content)

    def run(self, action, *options):
        status = main([action, str(self.root), *options])
        self.out, self.err = self.capsys.readouterr()
        return status

    def regressions(self):
        status = self.run("check", "--json")
        found = [(each["path"], each["line"]) for each in json.loads(self.out)["regressions"]]
        assert status == bool(found)
        return found


@pytest.fixture
def repository(tmp_path, capsys):
    repository = Repository(tmp_path, capsys)
    repository.write("src/old.ts", BIRTH * 2)
    assert repository.run("init") == 0
    return repository


def test_a_regression_names_the_new_line_and_update_does_not_accept_it(repository):
    assert repository.run("check", "--strict") == 0
    repository.write("src/old.ts", f"\n{OTHER_BIRTH}{BIRTH * 2}")
    assert repository.run("check") == 1
    assert repository.out.startswith("src/old.ts:2:4: births: ")
    assert (repository.run("update"), repository.run("init")) == (1, 2)
    assert repository.regressions() == [("src/old.ts", 2)]


def test_a_lowered_count_cannot_rise_again(repository):
    repository.write("src/old.ts", BIRTH)
    assert (repository.run("check"), repository.run("check", "--strict")) == (0, 1)
    assert "carbon ratchet update" in repository.out
    assert (repository.run("update"), repository.run("check", "--strict")) == (0, 0)
    repository.write("src/old.ts", BIRTH * 2)
    assert repository.regressions() == [("src/old.ts", 2)]


def test_a_fall_in_one_file_does_not_pay_for_a_rise_in_another(repository):
    repository.write("src/old.ts", "")
    repository.write("src/new.ts", BIRTH)
    assert repository.run("update") == 1
    repository.write("src/old.ts", BIRTH)
    assert repository.regressions() == [("src/new.ts", 1), ("src/old.ts", 1)]


def test_a_renamed_file_keeps_its_count_but_a_copy_or_a_stranger_does_not(repository):
    (repository.root / "src/old.ts").unlink()
    repository.write("lib/moved.ts", OTHER_BIRTH)
    assert (repository.regressions(), repository.run("update")) == ([("lib/moved.ts", 1)], 1)
    repository.write("lib/moved.ts", BIRTH * 2)
    repository.write("lib/copy.ts", BIRTH)
    assert repository.regressions() == [("lib/copy.ts", 1)]
    (repository.root / "lib/copy.ts").unlink()
    assert (repository.run("check"), repository.run("update")) == (0, 0)
    repository.write("src/old.ts", BIRTH)
    assert repository.regressions() == [("src/old.ts", 1)]


def test_an_exception_in_the_code_needs_a_reason_and_covers_one_statement(repository):
    split = "supabase\n.from('datasets')\n.insert(row)\n"
    repository.write("a.ts", f"// carbon-ratchet: allow births -- A seed.\n{split}{BIRTH}")
    repository.write("b.ts", f"{BIRTH[:-1]} /* carbon-ratchet: allow births: A seed. */\n{BIRTH}")
    repository.write("c.ts", f"// carbon-ratchet: allow rows -- Another ratchet.\n{BIRTH}")
    repository.write("d.ts", f"f('// carbon-ratchet: allow births -- A string.')\n{BIRTH}")
    assert repository.regressions() == [("a.ts", 5), ("b.ts", 2), ("c.ts", 2), ("d.ts", 2)]
    assert [each["reason"] for each in json.loads(repository.out)["exceptions"]] == ["A seed."] * 2
    repository.write("a.ts", f"\n// carbon-ratchet: allow births --\n{BIRTH}")
    assert repository.run("check") == 2
    assert "a.ts:2: an exception needs a reason" in repository.err


def test_an_allowed_folder_takes_its_tests_inside_the_perimeter(repository):
    allow = "[[perimeter.allow]]\npaths = ['src/storage/']\nreason = 'It mints.'"
    repository.write("carbon-ratchet.toml", allow)
    for path in ("src/storage/a.ts", "tests/storage/a.test.ts", "src/storage2/a.ts", "tests/a.ts"):
        repository.write(path, KEY)
    repository.write("src/storage/birth.ts", BIRTH)
    outside = ["src/storage/birth.ts", "src/storage2/a.ts", "tests/a.ts"]
    assert repository.regressions() == [(path, 1) for path in outside]


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("toml", "[[rows.allow]]\npaths = ['a/']\nreason = ' '", "needs a reason"),
        ("toml", "[rows]\nallow = ['a/']", "must be a table"),
        ("toml", "[birth]", "there is no birth"),
        ("toml", "births.tables = []", "nothing would be counted"),
        ("toml", "births.tables = ['public.datasets']", "bare name"),
        ("toml", "exclude = 'a/'", "must be a list"),
        ("toml", "exclude = [", "not valid TOML"),
        ("baseline.json", "<<<<<<< HEAD", "damaged"),
        ("baseline.json", '{"births": {"a": 3}, "rows": {}, "perimeter": {}}', "damaged"),
    ],
)
def test_misuse_names_its_cause_and_changes_nothing(repository, file, content, cause):
    repository.write(f"carbon-ratchet.{file}", content)
    before = (repository.root / "carbon-ratchet.baseline.json").read_text()
    assert repository.run("update") == 2
    assert cause in repository.err
    assert (repository.root / "carbon-ratchet.baseline.json").read_text() == before


def test_only_source_is_read(repository):
    repository.write(".gitignore", "dist/\r\n*.gen.ts\n!\n")
    repository.write("src/.gitignore", "!kept.gen.ts\n")
    for path in (
        "dist/a.js",
        "a.gen.ts",
        "a/node_modules/b.js",
        "a.md",
        "env/a.js",
        "src/kept.gen.ts",
    ):
        repository.write(path, BIRTH)
    repository.write("env/pyvenv.cfg", "")
    repository.write("video.ts", b"G\0\xff\xfe" + BIRTH.encode())
    (repository.root / "src/loop").symlink_to(repository.root)
    (repository.root / "self.ts").symlink_to("self.ts")
    os.mkfifo(repository.root / "pipe.ts")
    assert repository.regressions() == [("src/kept.gen.ts", 1)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_how_a_file_was_saved_changes_nothing(repository, encoding, newline):
    source = f"// café\n{OTHER_BIRTH}{BIRTH * 2}".replace("\n", newline)
    repository.write("src/old.ts", source.encode(encoding))
    assert repository.regressions() == [("src/old.ts", 2)]


def test_a_file_too_large_to_parse_is_refused_only_if_it_may_offend(repository):
    repository.write("bundle.js", " " * scan.MAX_PARSED + "f()")
    assert repository.run("check") == 0
    repository.write("bundle.js", " " * scan.MAX_PARSED + BIRTH)
    assert repository.run("check") == 2
    assert "bundle.js may hold an offence" in repository.err


def test_sarif_tells_new_places_from_old(repository):
    repository.write("a b#.ts", "\n" + KEY)
    assert repository.run("check", "--format", "sarif") == 1
    log = json.loads(repository.out)
    [run] = log["runs"]
    new, *old = run["results"]
    assert log["version"] == "2.1.0"
    assert run["tool"]["driver"]["rules"][new["ruleIndex"]]["id"] == new["ruleId"] == "perimeter"
    assert new["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%20b%23.ts"},
        "region": {"startLine": 2, "startColumn": 17},
    }
    assert [each["level"] for each in (new, *old)] == ["error", "note", "note"]


def test_the_command_reads_a_large_tree_in_parallel_without_django(repository):
    for number in range(8 * scan.FILES_A_BATCH):
        repository.write(f"many/{number}.ts", BIRTH if number == 1999 else "f()")
    command = [sys.executable, "-X", "importtime", "-m", "carbon.cli", "ratchet", "check"]
    done = subprocess.run(command, cwd=repository.root, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:15]) == (1, "many/1999.ts:1:")
    assert "django" not in done.stderr
