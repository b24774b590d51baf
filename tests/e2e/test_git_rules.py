"""`git`, with the real git against git-http-backend."""
import gzip
import json
import os
import shutil

import pytest

from harness import Reply, need
from harness.git_server import AUTHOR, GitServer

REPOSITORY = "https://git.test/acme/app"
AGENT = {"push": ["refs/heads/agent/**"]}
PUSH = {"Content-Type": "application/x-git-receive-pack-request"}
LFS = {"Content-Type": "application/vnd.git-lfs+json"}


class Clone:
    def __init__(self, gateway, server, path):
        self.gateway, self.server, self.path = gateway, server, path
        done = gateway.client([need("git"), "clone", REPOSITORY + ".git", path])
        assert done.returncode == 0, done.stderr

    def git(self, *arguments):
        return self.gateway.client([need("git"), *AUTHOR, "-C", self.path, *arguments])

    def commit(self, content=b"text"):
        (self.path / "file").write_bytes(content)
        self.git("add", "file")
        self.git("commit", "-m", "Change")
        return self.git("rev-parse", "HEAD").stdout.strip()

    def served_branches(self):
        listing = self.server.git("acme/app", "branch", "--format=%(refname:short) %(objectname)")
        return dict(line.split() for line in listing.splitlines())


@pytest.fixture
def clone(origin, serve, tmp_path):
    def make(git, *more_rules):
        server = GitServer(tmp_path).create("acme/app")
        origin("git.test", server)
        gateway = serve({"allow": [*more_rules, {"url": REPOSITORY, "git": git}]})
        return Clone(gateway, server, tmp_path / "clone")
    return make


def command(ref):
    line = f"{'0' * 40} {'1' * 40} {ref}".encode()
    return b"%04x%s" % (len(line) + 4, line)


@pytest.mark.parametrize("size", [4, 3 * 1024 * 1024])
def test_a_listed_ref_is_pushed_and_main_is_refused_on_screen(clone, size):
    work = clone(AGENT)
    before, commit = work.served_branches(), work.commit(os.urandom(size))
    refused = work.git("push", "origin", "HEAD:main")
    assert refused.returncode == 1
    assert ("! [remote rejected] HEAD -> main (yett: the policy permits pushing to only "
            "refs/heads/agent/**)") in refused.stderr
    assert work.git("push", "origin", "HEAD:refs/heads/agent/x").returncode == 0
    assert work.served_branches() == {**before, "agent/x": commit}
    audit = work.gateway.audit
    audit.wait(type="git", verdict="deny", refs=["refs/heads/main"])
    audit.wait(type="git", verdict="allow", refs=["refs/heads/agent/x"], deleted=[])
    audit.wait(type="http", verdict="deny", error="git_refused")


def test_one_refused_ref_refuses_the_whole_push_despite_a_broader_allow(clone):
    work = clone(AGENT, "git.test")
    before = work.served_branches()
    work.commit()
    refused = work.git("push", "origin", "HEAD:refs/heads/agent/x", "HEAD:main")
    assert "agent/x (yett: another ref in this push was refused)" in refused.stderr
    assert work.served_branches() == before


def test_deleting_is_a_grant_of_its_own(clone):
    work = clone({**AGENT, "delete": ["refs/heads/agent/tmp-*"]})
    work.git("push", "origin", "HEAD:refs/heads/agent/kept", "HEAD:refs/heads/agent/tmp-1")
    assert "permits deleting only" in work.git("push", "origin", ":agent/kept").stderr
    assert work.git("push", "origin", ":agent/tmp-1").returncode == 0
    assert set(work.served_branches()) == {"main", "agent/kept"}


def test_a_signed_push_is_judged_too(clone, tmp_path):
    work = clone(AGENT)
    work.server.git("acme/app", "config", "receive.certNonceSeed", "seed")
    key = tmp_path / "signing-key"
    work.gateway.client([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key])
    signed = ["-c", "gpg.format=ssh", "-c", f"user.signingKey={key}", "push", "--signed", "origin"]
    work.commit()
    assert "yett: the policy permits" in work.git(*signed, "HEAD:main").stderr
    done = work.git(*signed, "HEAD:refs/heads/agent/x")
    assert done.returncode == 0, done.stderr


def test_read_only_refuses_any_push(clone):
    work = clone("read")
    work.commit()
    assert work.git("fetch").returncode == 0
    assert "403" in work.git("push", "origin", "HEAD:refs/heads/agent/x").stderr


def test_the_pack_streams_once_the_commands_have_passed(origin, serve):
    def answer_early(request):
        return Reply(200, next(request.chunks()), {"Connection": "close"})

    origin("git.test", answer_early, streaming=True)
    wire = serve({"allow": [{"url": REPOSITORY, "git": AGENT}]}).tls("git.test")
    wire.send("POST /acme/app.git/git-receive-pack HTTP/1.1\r\nHost: git.test\r\n"
              "Content-Length: 1000000000\r\n\r\n")
    wire.send(command("refs/heads/agent/x") + b"0000PACK")
    assert wire.read_response().body.endswith(b"0000PACK")


def test_disguised_and_malformed_pushes_never_reach_the_origin(origin, serve):
    server = origin("git.test")
    gateway = serve({"allow": ["git.test", {"url": REPOSITORY, "git": AGENT}]})
    url, main = REPOSITORY + ".git/git-receive-pack", command("refs/heads/main") + b"0000"
    cases = [
        (url, {"Content-Encoding": "gzip"}, gzip.compress(main), "git_refused"),
        ("https://git.test/ACME/app//git%2dreceive-pack", {}, main, "git_refused"),
        (url, PUSH, iter([main[:30], main[30:]]), "git_refused"),
        (url, PUSH, command("refs/heads/agent/../main") + b"0000", "body_unreadable"),
        (url, PUSH, command("refs/heads/agent/x"), "body_unreadable"),
        (url, PUSH, (command("refs/heads/agent/x") * 81000)[:8 * 1024 * 1024], "body_too_large"),
    ]
    for target, headers, body, error in cases:
        assert gateway.request("POST", target, headers, body).json()["error"] == error
    assert not server.requests
    assert gateway.request("POST", url, PUSH, command("refs/heads/agent/x") * 80000 + b"0000"
                           ).status == 200


def test_lfs_uploads_need_push(origin, serve):
    origin("git.test")
    gateway = serve({"allow": [{"url": REPOSITORY, "git": "read"}]})

    def batch(body):
        return gateway.request("POST", REPOSITORY + ".git/info/lfs/objects/batch", body=body)

    assert batch({"operation": "download", "objects": []}).status == 200
    assert "downloads only" in batch({"operation": "upload"}).json()["message"]
    assert batch({"objects": [{"operation": "download"}]}).status == 403
    assert batch('{"operation": "download", "operation": "upload"}').status == 400
    gateway.reload({"allow": [{"url": REPOSITORY, "git": AGENT}]})
    assert batch({"operation": "upload"}).status == 200


class LargeFiles:
    """Adds Git LFS's batch API and basic transfers to a git server."""

    def __init__(self, server):
        self.server, self.objects = server, {}

    def __call__(self, request):
        _, is_lfs, tail = request.path.partition("/info/lfs/")
        if not is_lfs:
            return self.server(request)
        if tail == "objects/batch":
            asked, href = request.json(), REPOSITORY + ".git/info/lfs/objects/"
            objects = [{**item, "actions": {asked["operation"]: {"href": href + item["oid"]}}}
                       for item in asked["objects"]]
            return Reply(200, json.dumps({"objects": objects}), LFS)
        if request.method == "PUT":
            self.objects[tail] = request.body
        return Reply(200, self.objects[tail] if request.method == "GET" else "{}", LFS)


def test_real_git_lfs_uploads_with_push_and_only_downloads_without(origin, serve, tmp_path):
    need("git-lfs")
    server = GitServer(tmp_path).create("acme/app")
    large = LargeFiles(server)
    origin("git.test", large)
    gateway = serve({"allow": [{"url": REPOSITORY, "git": AGENT}]})
    work, content = Clone(gateway, server, tmp_path / "clone"), os.urandom(300_000)
    work.git("lfs", "install", "--local")
    work.git("lfs", "track", "file")
    work.commit(content)
    pushed = work.git("push", "origin", "HEAD:refs/heads/agent/x")
    assert pushed.returncode == 0 and list(large.objects.values()) == [content], pushed.stderr

    gateway.reload({"allow": [{"url": REPOSITORY, "git": "read"}]})
    shutil.rmtree(work.path / ".git/lfs/objects")
    (work.path / "file").unlink()
    assert work.git("checkout", "file").returncode == 0
    assert (work.path / "file").read_bytes() == content
    work.commit(b"more")
    refused = work.git("-c", "lfs.locksverify=false", "lfs", "push", "origin", "HEAD")
    assert "permits LFS downloads only" in refused.stderr and len(large.objects) == 1
