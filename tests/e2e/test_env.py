"""`yett env`: what a container needs in order to use a gateway."""
import subprocess

import pytest

from harness import need
from harness.process import PATIENCE

SWAPPING = {"secrets": {"key": {"env": "KEY", "placeholder": "API_KEY"}},
            "allow": [{"url": "https://api.test/**", "inject": {"swap": ["key"]}}],
            "policies": {"plain": {"allow": ["api.test"]}}}


def variables(done):
    assert done.returncode == 0, done.stderr
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


def test_a_client_needs_nothing_more(origin, serve, yett):
    api = origin("api.test")
    gateway = serve(SWAPPING, env={"KEY": "the-real-value"})
    env = variables(yett("env", "--policy", gateway.policy_path))
    done = subprocess.run(["/bin/sh", "-c", f'{need("curl")} -sS -H "X-Key: $API_KEY" '
                           "https://api.test/"], env=env, capture_output=True, timeout=PATIENCE)
    assert done.stdout == b"ok"
    assert api.requests[0].headers["x-key"] == "the-real-value" != env["API_KEY"]


def test_it_makes_the_ca_and_names_the_files_as_the_container_sees_them(yett, site, tmp_path):
    path = site.write_policy(SWAPPING, gateway={"state_dir": "state"})
    env = variables(yett("env", "--policy", path, "--dir", "trust", "--mount", "/etc/yett",
                         "--proxy", "http://gateway:3128", "--as", "plain"))
    assert (env["SSL_CERT_FILE"], env["https_proxy"]) == ("/etc/yett/bundle.pem",
                                                          "http://gateway:3128")
    assert "API_KEY" not in env
    bundle = (tmp_path / "trust/bundle.pem").read_text()
    assert (tmp_path / "state/ca.crt").read_text() in bundle and "PRIVATE" not in bundle


def test_without_a_proxy_listener_no_proxy_is_named(yett, site):
    env = variables(yett("env", "--policy", site.write_policy({})))
    assert "SSL_CERT_FILE" in env and not [name for name in env if "proxy" in name.lower()]


@pytest.mark.parametrize("flags, words", [
    (["--as", "absent"], "absent"), (["--mount", "relative"], "absolute"),
    (["--proxy", "gateway:3128"], "http://"), (["--mount", "/a\nB=c"], "line break"),
    (["--dir", "/dev/null/trust"], "/dev/null"),
])
def test_bad_flags_print_nothing(yett, site, flags, words):
    done = yett("env", "--policy", site.write_policy({}), *flags)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
