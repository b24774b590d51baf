"""What the manual says, for the tests that compare it with the program."""
import functools
import re
import textwrap

from .process import REPOSITORY

BLOCK = re.compile(r"^ *```yaml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
OTHER_FORMAT = re.compile(r"^(apiVersion|services):", re.MULTILINE)


def completed(fragment):
    """A page may show one section of a policy, or only rules."""
    if re.match(r"(#.*\n)*- ", fragment):
        fragment = "allow:\n" + fragment
    return fragment if re.search(r"^version:", fragment, re.M) else fragment + "version: 1\n"


def policies():
    """Each policy in the manual, examples/ and deploy/, after where it is."""
    for page in [*REPOSITORY.glob("*.md"), *sorted(REPOSITORY.glob("docs/*.md"))]:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield f"{page.name}:{line}", completed(textwrap.dedent(block[1]))
    for folder in ("examples", "deploy"):
        for path in sorted((REPOSITORY / folder).rglob("*.yaml")):
            if not OTHER_FORMAT.search(path.read_text()):
                yield str(path.relative_to(REPOSITORY)), path.read_text()


@functools.cache
def code_words(*pages):
    """The words that those of these pages of docs/ which exist show as code."""
    text = "".join(path.read_text() for path in REPOSITORY.glob("docs/*.md") if path.stem in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))))
