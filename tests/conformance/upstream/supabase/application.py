"""Installs the TypeScript client as its guide says, and runs application.mjs with it."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def application(client, folder, environment):
    """Yields a function that runs one of its commands, and returns the answer."""
    folder.mkdir()
    subprocess.run(
        ["npm", "pack", "--silent", f"--pack-destination={folder}"], cwd=client, check=True
    )
    (folder / "package.json").write_text("{}")
    install = ["npm", "install", "--offline", "--no-audit", *folder.glob("*.tgz")]
    subprocess.run(install, cwd=folder, check=True)
    program = shutil.copy(Path(__file__).with_suffix(".mjs"), folder)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", program], env=os.environ | environment, **pipes) as process:

        def ask(*command):
            print(json.dumps(command, default=str), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask
    assert process.returncode == 0
