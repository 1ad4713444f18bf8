"""Node programs that the tests need, installed from their lock files."""

import os
import shutil
import subprocess

import pytest


def installed(folder):
    """The folder, once its `node_modules` matches its `package-lock.json`."""
    if not shutil.which("npm"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("This needs Node.js 20 and npm.")
    receipt = folder / "node_modules" / ".package-lock.json"
    lock = folder / "package-lock.json"
    if not receipt.exists() or receipt.stat().st_mtime < lock.stat().st_mtime:
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(command, cwd=folder, check=True)
    return folder
