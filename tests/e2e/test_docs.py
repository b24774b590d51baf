"""The manual points only at things that exist."""
import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("bench/*.md")])
LIMIT_ROW = re.compile(r"^\| (.+?) \|(.*)\|$", re.MULTILINE)


def section(title):
    """Of docs/testing.md."""
    return (ROOT / "docs/testing.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_tests_that_are_named_exist():
    files = [path for path in ROOT.glob("tests/**/*") if path.suffix in (".py", ".c")]
    known = {name for path in files for name in (path.name, f"{path.parent.name}/{path.name}")}
    for path in files:
        known.update(re.findall(r"(?:def|void) (\w+)\(", path.read_text()))
    promises = re.findall(r"^- .*", section("The promises"), re.MULTILINE)
    for places in (promises, [test for _, test in LIMIT_ROW.findall(section("The limits"))]):
        named = set(re.findall(r"`([\w./]+_[\w./]+)`", "\n".join(places)))
        assert len(named) > 20 and named - known == set()


def test_the_limits_that_are_said_to_be_tested_exist():
    text = (ROOT / "docs/limits.md").read_text()
    limits = re.findall(r"^\| (.+?) \|", text, re.MULTILINE)
    limits += [f"**{title}**" for title in re.findall(r"^## (.*)", text, re.MULTILINE)]
    tested = {limit for limit, _ in LIMIT_ROW.findall(section("The limits"))}
    assert len(tested) > 100 and tested - set(limits) == set()


def test_the_users_pages_name_no_test():
    for page in PAGES:
        if page.name not in ("testing.md", "CONTRIBUTING.md"):
            assert not re.findall(r"`[\w/]*(?:test_\w+|_test\.c)", page.read_text()), page.name
