"""The manual points only at things that exist."""
import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("bench/*.md")])


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page, where", [("testing.md", r"^- .*"), ("limits.md", r"[^|]*\|$")])
def test_the_tests_that_are_named_exist(page, where):
    files = [path for path in ROOT.glob("tests/**/*") if path.suffix in (".py", ".c")]
    known = {name for path in files for name in (path.name, f"{path.parent.name}/{path.name}")}
    for path in files:
        known.update(re.findall(r"(?:def|void) (\w+)\(", path.read_text()))
    places = re.findall(where, (ROOT / "docs" / page).read_text(), re.MULTILINE)
    named = set(re.findall(r"`([\w./]+_[\w./]+)`", "\n".join(places)))
    assert len(named) > 20 and named - known == set()
