"""An owner at a terminal, who types what the how-to pages say."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from carbon.local import binaries
from tests.support.attached import ROOT
from tests.support.rest import RestClient
from tests.support.stack import Stack
from tests.support.supabase import OWNER

PAGES = ("attach-an-estate", "observe-an-estate", "connect-an-application", "migrate-to-iceberg")
GUIDE = "".join((ROOT / f"docs/how-to/{page}.md").read_text() for page in PAGES)
DATABASE_URL = re.compile(r"postgresql://(\w+):PASSWORD@HOST:5432/postgres")


def after(words, pattern):
    """The first match that follows those words in the guide."""
    return re.search(pattern, GUIDE[GUIDE.index(words) :], re.DOTALL)[1]


def commands(words):
    """The lines of the guide's next shell block."""
    return after(words, r"```sh\n(.*?)```").splitlines()


class Terminal:
    """Fills in the guide's placeholders. Every database URL leads to the pooler."""

    def __init__(self, folder, pooler):
        self.folder, self.pooler, self.stack = folder, pooler, Stack(folder / "home")
        self.stack.cwd, self.environment = folder, self.stack.environment
        path = (Path(sys.executable).parent, binaries.install(), os.environ["PATH"])
        self.environment["PATH"] = os.pathsep.join(map(str, path))

    def export(self, line, **own_values):
        """Without a value of the owner's own, a variable gets the guide's."""
        for word in self._words(line)[1:]:
            name, _, value = word.partition("=")
            self.environment[name] = own_values.get(name, value)

    def run(self, line, *, status=0):
        if line.startswith("export "):
            return self.export(line)
        done = subprocess.run(
            ["bash", "-c", self._filled(line)],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def learn_password(self, file):
        """From the first line of the SQL that made a role."""
        made = re.match(r"CREATE ROLE (\w+) .*'(\w+)'", (self.folder / file).read_text())
        self.pooler.admit(*made.groups())

    @contextmanager
    def up(self, line):
        """Runs a `carbon up` line, and yields the API as its first owner has it."""
        words = self._words(line)
        at = words.index("carbon")
        assert words[at + 1] == "up"
        self.stack.environment = self.environment | dict(w.split("=", 1) for w in words[:at])
        with self.stack.launch(*words[at + 2 :]) as stack:
            stack.wait_for("Carbon is ready")
            yield RestClient.of(stack, "owner")

    def _words(self, line):
        return shlex.split(self._filled(line), comments=True)

    def _filled(self, line):
        def through_the_pooler(found):
            return self.pooler.url(OWNER if found[1] == "postgres" else found[1], "theirs")

        return DATABASE_URL.sub(through_the_pooler, line)
