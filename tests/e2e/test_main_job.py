"""A sandboxed command calls an API with a key that it never holds."""
import os
import subprocess

import pytest

from harness import REPOSITORY, need

KEY = "sk-test-4f1c9a7e03b2d865"
POLICY = """
allow:
  - url: https://api.test/v1/**
    inject:
      headers: {Authorization: "Bearer ${api}"}
secrets:
  api: SOURCE
"""


@pytest.mark.parametrize("root", [False, True], ids=["user", "root"])
@pytest.mark.parametrize("source", ["{env: API_KEY}", "{file: api.key}"])
def test_the_origin_sees_the_key_and_the_sandbox_cannot(origin, run, tmp_path, source, root):
    api = origin("api.test")
    if "file" in source:
        (tmp_path / "api.key").write_text(KEY + "\n")
    (tmp_path / "control").write_text("sk-test-control")
    # The search would find the key in its own arguments, so it looks for the key's prefix.
    done = run("""curl -sS https://api.test/v1/x && echo
        grep -rashoD skip 'sk-test-[0-9a-z][0-9a-z]*' . ~ /tmp /run /etc /dev/shm \
            /proc/[0-9]*/environ /proc/[0-9]*/cmdline | sort -u""", "--workspace", tmp_path,
               policy=POLICY.replace("SOURCE", source), env={"API_KEY": KEY}, root=root)
    assert done.stdout.split() == ["ok", "sk-test-control"]
    assert api.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert done.audit.wait(type="http", verdict="allow")["secrets"] == ["api"]
    assert KEY not in done.stderr + done.audit.text


def test_the_demo(binary):
    need("host")
    output = subprocess.run([REPOSITORY / "examples/demo/run", binary], text=True, check=True,
                            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=120,
                            env={"PATH": os.environ["PATH"]}).stdout
    calls, record = output.split("\n1. ")[1].split("\n5. ")
    assert '"key_is_right": true' in calls and '"hint"' in calls and "NXDOMAIN" in calls
    assert "api.test/admin" in record and "leaked-data.example.com" in record
    assert "sk-demo-" not in calls + record
