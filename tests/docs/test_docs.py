"""The docs lead somewhere, and what they take from the code is current."""

import re
from pathlib import Path

import pytest

from tests.builders import ROOT
from tests.docs.generate import END, PAGES, START, commands, regenerated
from tests.released.python_api import PACKAGES

DOCS = ROOT / "docs"
ALL_PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
SOURCE_FOLDERS = (*PACKAGES, "benchmarks", "charts", "examples", "limiter", "tests")
MADE_UP_VENDOR = "vendors/acme/"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def target(page, link):
    path = link.partition("#")[0]
    return (page.parent / path).resolve() if path else page


def broken_links(page):
    def resolves(link):
        path, anchor = target(page, link), link.partition("#")[2]
        return path.exists() and (not anchor or anchor in anchors(path))

    return [link for link in links(page) if not resolves(link)]


def test_links_and_anchors_resolve():
    broken = {str(page.relative_to(ROOT)): broken_links(page) for page in ALL_PAGES}
    assert {page: found for page, found in broken.items() if found} == {}


def test_what_counts_as_a_broken_link(tmp_path):
    (tmp_path / "other.md").write_text("# Other\n\n## A card's `size`\n\n```sh\n# A comment\n```\n")
    good = ["other.md", "other.md#a-cards-size", "#here", "https://example.com"]
    bad = ["gone.md", "other.md#here", "other.md#a-comment", "#other"]
    page = tmp_path / "page.md"
    page.write_text("# Here\n\n" + " ".join(f"[text]({link})" for link in good + bad))
    assert broken_links(page) == bad


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {target(index, link) for link in links(index)}
    assert [page for page in DOCS.glob("*/*.md") if page not in listed] == []


def test_the_pages_that_code_and_messages_name_exist():
    suffixes = {".py", ".c", ".h", ".yaml", ".tpl", ".txt"}
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]
    named = {
        (page, str(path.relative_to(ROOT)))
        for path in [*files, ROOT / "Makefile", ROOT / "pyproject.toml"]
        for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(errors="replace"))
    }
    assert len(named) > 10
    assert [(page, path) for page, path in sorted(named) if not (ROOT / page).exists()] == []


def test_the_source_files_that_pages_name_exist():
    pattern = rf"`((?:{'|'.join(SOURCE_FOLDERS)})/[a-z0-9_./-]*)`"
    named = {(path, page.name) for page in ALL_PAGES for path in re.findall(pattern, prose(page))}
    assert len(named) > 10
    missing = [(path, page) for path, page in sorted(named) if not (ROOT / path).exists()]
    assert [(path, page) for path, page in missing if not path.startswith(MADE_UP_VENDOR)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: Path(page).stem)
def test_generated_parts_are_current(page):
    assert (ROOT / page).read_text() == regenerated(page), "run `python -m tests.docs.generate`"


def test_the_notes_on_flags_name_only_flags_that_exist():
    before, rest = (DOCS / "reference/flags.md").read_text().split(START)
    named = set(re.findall(r"`(--[\w-]+)", before + rest.split(END)[1]))
    assert len(named) > 10
    assert named - {flag for parser in commands().values() for flag in parser._option_string_actions} == set()
