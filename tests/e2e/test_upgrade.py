"""What an earlier release stored still opens, and a script written against it still works.

Each folder in tests/releases holds what that release wrote, with keys that guard nothing. To add
one, copy policy.yaml into a new folder and run, with that release's binary:

    YETT=PATH YETT_STORE_RELEASE=VERSION python3 -m pytest tests/e2e/test_upgrade.py -k store
"""
import base64
import hmac
import os
import shutil
import subprocess
import time
from datetime import datetime, timedelta

import pytest

from harness import REPOSITORY, isolation, need, process, wait_until
from harness.tokens import write_key

pytestmark = pytest.mark.usefixtures("private_network")
RELEASES = REPOSITORY / "tests/releases"
KEY = "sk-test-7d20c4a9e1f3"


class Installation:
    """A copy of a release's folder, used by the binary under test."""

    def __init__(self, release, binary, site, spawn):
        self.path = shutil.copytree(RELEASES / release, site.path / "kept")
        self.spawn = spawn
        self.env = site.environment({"API_KEY": KEY,
                                     "PATH": f"{os.path.dirname(binary)}:{isolation.PATH}"})
        shutil.copy(site.ca.cert, self.path / "origin-ca.crt")
        shutil.copy(RELEASES / "script", self.path)
        for key in self.path.rglob("*.key"):
            key.chmod(0o600)
        isolation.give_to_user(self.path)

    def output(self, *argv):
        return subprocess.check_output(isolation.unprivileged(argv), cwd=self.path, env=self.env,
                                       stdin=subprocess.DEVNULL, text=True, timeout=120)

    def serve(self):
        server = self.spawn(isolation.unprivileged(["yett", "serve", "--policy", "policy.yaml"]),
                            port=3128, cwd=self.path, env=self.env)
        wait_until(lambda: process.is_listening(9901))
        return server

    def status(self, token, url):
        """The status of the request, or else of CONNECT."""
        codes = subprocess.run(
            [need("curl"), "-so", "/dev/null", "-w", "%{http_connect} %{http_code}", "--cacert",
             "state/ca.crt", "--proxy", f"http://job:{token}@127.0.0.1:3128", url],
            cwd=self.path, env=self.env, text=True, capture_output=True).stdout.split()
        return int(codes[1]) or int(codes[0])

    def text(self, name):
        return (self.path / name).read_text()


@pytest.fixture(params=sorted(path.parent.name for path in RELEASES.glob("*/script.out")))
def kept(request, binary, site, spawn):
    return Installation(request.param, binary, site, spawn)


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def claims_of(token):
    """The times of issue and expiry, and the rest."""
    claims = base64.urlsafe_b64decode(token.split(".")[1] + "==")
    return int.from_bytes(claims[:6], "big"), int.from_bytes(claims[6:12], "big"), claims[12:]


def moved(token, key, milliseconds):
    issued, expires, rest = claims_of(token)
    times = b"".join((moment + milliseconds).to_bytes(6, "big") for moment in (issued, expires))
    signed = f"yett1.{encode(times + rest)}."
    return signed + encode(hmac.digest(key.encode(), signed.encode(), "sha256"))


def test_the_script_prints_the_same(kept, origin):
    api = origin("api.test")
    assert kept.output("./script") == kept.text("script.out")
    assert [request.headers["authorization"] for request in api.requests] == [f"Bearer {KEY}"]


def test_the_gateway_keeps_its_ca_tokens_revocations_and_record(kept, origin):
    origin("api.test")
    record, authority = kept.text("audit.jsonl"), kept.text("state/ca.crt")
    key, tokens = kept.text("token.key").strip(), kept.text("tokens").split()
    # Tokens and revocations expire, so their times alone are moved, to a minute ago.
    assert [moved(token, key, 0) for token in tokens] == tokens
    shift = int(time.time() * 1000) - 60_000 - claims_of(tokens[0])[0]
    stamp, rest = kept.text("state/revoked-tokens").split(" ", 1)
    revoked = datetime.fromisoformat(stamp) + timedelta(milliseconds=shift)
    (kept.path / "state/revoked-tokens").write_text(
        f"{revoked.isoformat(timespec='milliseconds').replace('+00:00', 'Z')} {rest}")

    gateway = kept.serve()
    assert [kept.status(moved(token, key, shift), "https://api.test/v1/new")
            for token in tokens] == [200, 407]
    assert gateway.stop() == 0
    assert kept.text("state/ca.crt") == authority
    assert kept.text("audit.jsonl").startswith(record)
    shown = kept.output("yett", "log", "--type", "http", "audit.jsonl")
    assert "/v1/x" in shown and "/v1/new" in shown


if version := os.environ.get("YETT_STORE_RELEASE"):
    def test_store_a_release(binary, site, spawn, origin):
        origin("api.test")
        new = Installation(version, binary, site, spawn)
        write_key(new.path / "token.key")
        gateway = new.serve()
        tokens = [new.output("yett", "token", "mint", "--policy", "policy.yaml", "--as", "ci",
                             "--id", name, "--ttl", "1h").strip() for name in ("kept", "revoked")]
        new.output("yett", "token", "revoke", "--policy", "policy.yaml", "revoked")
        assert new.status(tokens[0], "https://api.test/v1/x") == 200
        assert new.status(tokens[0], "https://api.test/other") == 403
        assert gateway.stop() == 0
        (new.path / "tokens").write_text("\n".join(tokens) + "\n")
        (new.path / "script.out").write_text(new.output("./script"))
        (RELEASES / version / "state").mkdir(exist_ok=True)
        for name in ("token.key", "tokens", "audit.jsonl", "script.out", "state/ca.crt",
                     "state/ca.key", "state/revoked-tokens"):
            shutil.copyfile(new.path / name, RELEASES / version / name)
