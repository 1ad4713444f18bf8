"""The build hook, on a project that has only Carbon's build settings and one catalogue."""

import gettext
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[3]
CATALOGUE = "governance/locale/es/LC_MESSAGES/django"


@pytest.fixture
def project(tmp_path):
    (tmp_path / CATALOGUE).parent.mkdir(parents=True)
    (tmp_path / "templates").mkdir()
    for name in ("pyproject.toml", "README.md", ".gitignore", "hatch_build.py", f"{CATALOGUE}.po"):
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def build(project, version):
    return next(WheelBuilder(str(project)).build(versions=[version]))


def test_a_wheel_holds_the_compiled_catalogue_that_git_ignores(project):
    with ZipFile(build(project, "standard")) as wheel, wheel.open(f"{CATALOGUE}.mo") as compiled:
        assert gettext.GNUTranslations(compiled).gettext("Findings") == "Hallazgos"


def test_an_editable_install_compiles_it_in_place(project):
    build(project, "editable")
    assert (project / f"{CATALOGUE}.mo").exists()


def test_a_broken_catalogue_stops_a_wheel_but_not_a_checkout(project):
    (project / f"{CATALOGUE}.po").write_text("<<<<<<< HEAD\n")
    with pytest.raises(ValueError, match=r"django\.po cannot be compiled"):
        build(project, "standard")
    build(project, "editable")
    assert not (project / f"{CATALOGUE}.mo").exists()
