"""The manual's links lead somewhere, and it names what the project really has."""

import re
from functools import cache
from pathlib import Path

import pytest
from django.utils import timezone

from governance.admin.findings import FindingAdmin
from governance.census import check
from governance.census.checks import CHECKS
from governance.census.planes import Planes
from governance.decisions.kind import KINDS
from governance.models import Finding

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]
SOURCE = ("benchmarks", "carbon", "clients", "governance", "storage", "templates")
FOLDERS = (*SOURCE, "docs", "requirements", "tests")
TEXT = {".py", ".html", ".js", ".ts", ".sql", ".toml", ".yaml"}

FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]*))?\)")
# From the root: a file, or a folder in backticks. Capitals in a folder's name are a placeholder.
FOLDER = rf"(?:{'|'.join(FOLDERS)})(?:/[\w.-]*[a-z][\w.-]*)*"
FULL_PATH = re.compile(
    rf"(?<![\w/.:}}$-]){FOLDER}/[\w.-]+\.\w+(?![\w/*{{-]|\.\w)|(?<=`){FOLDER}/[\w-]*(?=`)"
)
MODULE_FILE = re.compile(r"(?<![\w/.*}-])\w[\w/]*\.py\b")
# Paths in the examples of somebody else's repository.
NOT_OURS = {"tests/storage/"}


@cache
def files_in(*folders):
    made = {"node_modules", "__pycache__", "dist"}
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return [path for path in paths if path.is_file() and made.isdisjoint(path.parts)]


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    """As GitHub spells them."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    slugs = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'<a id="([\w-]+)">', prose_of(page)))


def links_of(page):
    return LOCAL_LINK.findall(prose_of(page))


def broken_links(page):
    for path, anchor in links_of(page):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield f"{path}#{anchor}" if anchor else path


def missing_paths(text):
    """A Python file may be named by the end of its path."""
    missing = {path for path in FULL_PATH.findall(text) if not (ROOT / path).exists()}
    for name in MODULE_FILE.findall(text):
        files = (*files_in(*FOLDERS), *ROOT.glob("*.py"))
        if not any(file.as_posix().endswith(f"/{name}") for file in files):
            missing.add(name)
    return sorted(missing - NOT_OURS)


def name_of(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_and_path_in_a_page_resolves(page):
    assert list(broken_links(page)) == []
    assert missing_paths(page.read_text()) == []


def test_every_path_in_the_source_exists():
    beside = [ROOT / name for name in ("Dockerfile", "Makefile", "compose.yaml", ".ci/run")]
    files = [*beside, *(file for file in files_in(*SOURCE) if file.suffix in TEXT)]
    missing = {name_of(file): missing_paths(file.read_text()) for file in files}

    assert {name: paths for name, paths in missing.items() if paths} == {}


def test_every_page_that_a_test_names_exists():
    """Their other paths may be of projects that they make up."""
    texts = (file.read_text() for file in files_in("tests") if file.suffix == ".py")
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w/-]+\.md", text)}

    assert named
    assert {page for page in named if not (ROOT / page).exists()} == set()


def test_every_page_and_image_is_linked_from_another_page():
    linked = {(page.parent / path).resolve() for page in PAGES for path, _ in links_of(page)}

    assert [name_of(file) for file in files_in("docs") if file.resolve() not in linked] == []


@pytest.mark.parametrize(("page", "kinds"), [("findings", CHECKS), ("decision-kinds", KINDS)])
def test_the_reference_lists_every_kind(page, kinds):
    text = (DOCS / f"reference/{page}.md").read_text()
    ours = [kind for kind in kinds if not getattr(kinds[kind], "__module__", "").startswith("test")]

    assert ours
    assert [kind for kind in ours if f"`{kind}`" not in text] == []


def test_the_reference_lists_every_setting():
    read = re.findall(r'env\.\w+\(\s*"(\w+)"', (ROOT / "carbon/settings.py").read_text())
    text = "".join(
        (DOCS / f"reference/{page}.md").read_text() for page in ("settings", "retention")
    )
    set_by_carbon = {"SERVICE"}

    assert {name for name in read if f"`CARBON_{name}`" not in text} == set_by_carbon


def example_in(page):
    [code] = re.findall(
        r"```python\n(.*?)```", (DOCS / f"contributing/{page}.md").read_text(), re.S
    )
    names = {"__name__": __name__}
    exec(code, names)
    return names


def test_the_example_of_a_census_check_finds_what_it_says(estate, monkeypatch):
    monkeypatch.setattr(check, "REGISTERED", [])
    estate.create("gold_flights")
    estate.create("flights")

    report = example_in("add-a-census-check")["missing_tier"].run(Planes())

    assert [result.subject.name for result in report.results] == ["flights"]


def test_the_example_of_a_decision_can_be_proposed_and_approved(estate, monkeypatch):
    monkeypatch.setitem(KINDS, "revoke-tokens", None)  # So that it is removed afterwards.
    example_in("add-a-decision-kind")
    app = estate.api()
    proposal = {
        "kind": "revoke-tokens",
        "params": {"principal": estate.app.name},
        "reason": "Lost.",
    }

    decision = estate.api(estate.operator).post("/decisions", proposal).json()
    assert app.get("/objects").status_code == 200
    estate.api(estate.owner).post(f"/decisions/{decision['id']}/approve")

    assert app.get("/objects").status_code == 401


def test_the_example_of_a_filter_narrows_the_list(estate, client, monkeypatch):
    example = example_in("add-an-admin-filter")["list_filter"]
    monkeypatch.setattr(FindingAdmin, "list_filter", FindingAdmin.list_filter + example)
    now = timezone.now()
    for word in ("first", "second"):
        seen = {"first_seen": now, "last_seen": now, "evidence": {}}
        Finding.objects.create(kind="dead-key", severity="low", key=word, summary=word, **seen)
    client.force_login(estate.owner)

    listed = client.get("/findings/", {"summary": "SEC"}).context["cl"].result_list

    assert [finding.summary for finding in listed] == ["second"]


def test_a_missing_page_and_a_missing_heading_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A table's tabs\n[a](#a-tables-tabs) [b](gone.md) [c](page.md#gone)")

    assert list(broken_links(page)) == ["gone.md", "page.md#gone"]


def test_a_missing_file_and_a_missing_folder_are_found():
    text = "See carbon/settings.py, carbon/gone.sql, `storage/gone`, `tests/gone/`, api/gone.py."

    assert missing_paths(text) == ["api/gone.py", "carbon/gone.sql", "storage/gone", "tests/gone/"]
