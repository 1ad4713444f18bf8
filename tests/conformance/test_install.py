"""Carbon as users install it, away from the checkout, following its docs to the letter."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.support.stack import Stack

CHECKOUT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def away(tmp_path_factory):
    """A folder whose `.venv` has what Carbon needs to run, and nothing that its tests need."""
    folder = tmp_path_factory.mktemp("away")
    run(sys.executable, "-m", "venv", "--without-pip", folder / ".venv")
    pip(folder, "install", "--no-deps", "--requirement", CHECKOUT / "requirements/run.txt")
    return folder


def pip(folder, *arguments):
    return run(sys.executable, "-m", "pip", "--python", folder / ".venv/bin/python", *arguments)


def wheel(folder):
    pip(folder, "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, pytest.param(git_url, marks=pytest.mark.exhaustive)])
def installed(request, away):
    pip(away, "install", "--no-deps", "--force-reinstall", request.param(away))
    pip(away, "check")
    home = away / request.param.__name__
    with Stack(home, command=[away / ".venv/bin/carbon"], cwd=away) as stack:
        yield stack.start(demo=True)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / page).read_text(), re.M | re.S)


def typed(stack, commands):
    script = "".join(commands)
    return run("bash", "-eo", "pipefail", "-c", script, env=stack.environment, cwd=stack.cwd)


def test_it_has_its_templates_static_files_and_translations(installed):
    page = requests.get(f"{installed.url}/login/", headers={"Accept-Language": "es"}).text
    assert '<html lang="es"' in page
    assert "Log in" not in page
    files = re.findall(r'"(/static/[^"]+)"', page)
    assert any("/console/" in each for each in files)
    assert {requests.get(installed.url + each).status_code for each in files} == {200}


def test_the_tutorial_prints_what_it_says(installed):
    page = "docs/tutorial.md"
    assert typed(installed, blocks(page, "sh")) == "".join(blocks(page, "text"))


def test_the_readmes_example_prints_what_it_says(installed):
    [example] = blocks("README.md", "python")
    printed = typed(installed, [f".venv/bin/python - <<'END'\n{example}END\n"])
    assert printed == example.rpartition("# ")[2]


def test_the_requests_that_create_a_table_run_as_written(installed):
    printed = typed(installed, blocks("docs/how-to/create-a-table.md", "sh"))
    assert '"total":"19.90"' in printed
    assert "'sources': ['" in printed
    assert printed.endswith("gold\n")
