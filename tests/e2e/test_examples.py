"""Every policy in the README, docs/, examples/ and deploy/ is one that yett accepts."""
import re
import textwrap

import pytest

from harness import REPOSITORY

BLOCK = re.compile(r"^ *```yaml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
OTHER_FORMAT = re.compile(r"^(apiVersion|services):", re.MULTILINE)


def completed(fragment):
    """A page may show one section of a policy, or only rules."""
    if re.match(r"(#.*\n)*- ", fragment):
        fragment = "allow:\n" + fragment
    return fragment if re.search(r"^version:", fragment, re.M) else fragment + "version: 1\n"


def policies():
    for page in [*REPOSITORY.glob("*.md"), *sorted(REPOSITORY.glob("docs/*.md"))]:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield f"{page.name}:{line}", completed(textwrap.dedent(block[1]))
    for folder in ("examples", "deploy"):
        for path in sorted((REPOSITORY / folder).rglob("*.yaml")):
            yield str(path.relative_to(REPOSITORY)), path.read_text()


@pytest.mark.parametrize("where, text", [pytest.param(where, text, id=where)
                                         for where, text in policies()
                                         if not OTHER_FORMAT.search(text)])
def test_policy_passes_check(yett, site, tmp_path, where, text):
    # The npm, apt and conda presets take their hosts from the user's own configuration.
    (site.home / ".npmrc").write_text("registry=https://npm.test/\n")
    (site.home / ".condarc").write_text("channel_alias: https://conda.test\n")
    (tmp_path / "policy.yaml").write_text(text)
    done = yett("check", "policy.yaml")
    assert done.returncode == 0, done.stderr
    if where.endswith(".yaml"):
        assert "warning" not in done.stdout + done.stderr
