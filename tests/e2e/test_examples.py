"""Every policy in the README, docs/, examples/ and deploy/ is one that yett accepts."""
import pytest

from harness.manual import policies


@pytest.mark.parametrize("where, text", [pytest.param(where, text, id=where)
                                         for where, text in policies()])
def test_policy_passes_check(yett, site, tmp_path, where, text):
    # The npm, apt and conda presets take their hosts from the user's own configuration.
    (site.home / ".npmrc").write_text("registry=https://npm.test/\n")
    (site.home / ".condarc").write_text("channel_alias: https://conda.test\n")
    (tmp_path / "policy.yaml").write_text(text)
    done = yett("check", "policy.yaml")
    assert done.returncode == 0, done.stderr
    if where.endswith(".yaml"):
        assert "warning" not in done.stdout + done.stderr
