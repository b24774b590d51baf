"""Pulling from registries that want a login, fail, stall or lie."""
import base64
import concurrent.futures
import json
import os
import pty
import signal
import subprocess
import threading
import time

import pytest

from harness import Reply, images, isolation
from harness.images import file, tar
from harness.origins import Cut
from harness.process import PATIENCE, need_root, wait_until
from harness.registries import LOGIN, PASSWORD, USER, MockRegistry

NAME = "registry.test/team/app:1"
LAYERS = [tar(file("a", os.urandom(200_000))), tar(file("b", "b"))]


@pytest.fixture
def registry(origin):
    mock = MockRegistry(origin)
    mock.manifest = mock.add("1", LAYERS)
    return mock


@pytest.fixture
def pull(yett, site):
    return lambda *words, policy={}, **options: yett(
        "image", "pull", "--policy", site.write_policy(policy), *(words or [NAME]),
        unprivileged=True, **options)


@pytest.fixture
def layers(site):
    return lambda: sorted(path.name for path in site.home.glob(".local/share/yett/images/layers/*"))


@pytest.fixture
def refused(pull, yett, layers):
    def check(text, *words, **options):
        done = pull(*words, **options)
        assert done.returncode == 1 and text in done.stderr, done.stderr
        assert not images.stored(yett, unprivileged=True) and not layers()
        return done.stderr
    return check


def succeeded(done):
    assert (done.returncode, done.stderr) == (0, "")


def is_layer(registry, request, number=0):
    return request.target.endswith(registry.manifest["layers"][number]["digest"])


def require(registry, authorization, challenge):
    registry.intercept = lambda request: (
        None if request.headers.get("authorization") == authorization
        else Reply(401, "", {"WWW-Authenticate": challenge}))


def test_a_short_name_means_docker_hub(origin, pull, yett):
    hub = MockRegistry(origin, "registry-1.docker.io")
    hub.add("latest", LAYERS)
    succeeded(pull("python"))
    assert hub.origin.requests[0].target == "/v2/library/python/manifests/latest"
    assert yett("image", "ls", unprivileged=True).stdout.endswith("  python:latest\n")


def test_the_parent_proxy_is_used(registry, raw_origin, pull):
    def refuse(wire):
        seen.append(wire.read_request())
        wire.send("HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")

    seen = []
    parent = raw_origin("parent.test", refuse, port=3128)
    proxy = {"url": parent.url, "user": USER, "password": {"env": "PASSWORD"}}
    done = pull(policy={"gateway": {"upstream": {"proxy": proxy}}}, env={"PASSWORD": PASSWORD})
    assert done.returncode == 1 and "parent proxy" in done.stderr and not registry.origin.requests
    assert (seen[0].method, seen[0].headers["proxy-authorization"]) == ("CONNECT", f"Basic {LOGIN}")


def test_tls_is_verified_and_plain_http_is_asked_for(registry, origin, refused, pull):
    refused("ca_files", policy={"gateway": {"upstream": {"ca_files": None}}})
    MockRegistry(origin, "plain.test", tls=False).add("1", LAYERS)
    refused("plain.test", "plain.test/app:1")
    succeeded(pull("--plain-http", "plain.test/app:1"))


WRONG = {"auth": base64.b64encode(b"alice:wrong").decode()}


@pytest.mark.parametrize("path, content", [
    (".docker/config.json", {"auths": {"https://registry.test/v1/": {"auth": LOGIN}}}),
    (".docker/config.json", {"auths": {"registry.test": {"username": USER, "password": PASSWORD}}}),
    (".docker/config.json", {"credHelpers": {"registry.test": "test"},
                             "auths": {"registry.test": WRONG}}),
    (".docker/config.json", {"credsStore": "test", "auths": {"registry.test": {}}}),
    (".config/containers/auth.json", {"auths": {
        "registry.test": WRONG, "registry.test/team": {"auth": LOGIN},
        "registry.test/team/ap": WRONG}}),
    ("run/containers/auth.json", {"auths": {"registry.test": {"auth": LOGIN}}}),
])
def test_logins_are_found(registry, site, pull, refused, path, content):
    require(registry, f"Basic {LOGIN}", 'Basic realm="a, b"')
    helper = site.path / "docker-credential-test"
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper.write_text(f'#!/bin/sh\n[ "$1 $(cat)" = "get registry.test" ] && echo \'{answer}\'\n')
    helper.chmod(0o755)
    env = {"PATH": f"{site.path}:{isolation.PATH}", "XDG_RUNTIME_DIR": site.home / "run"}
    refused("docker login registry.test", env=env)
    (site.home / path).parent.mkdir(parents=True)
    (site.home / path).write_text(json.dumps(content))
    succeeded(pull(env=env))


def test_an_identity_token_is_exchanged_and_an_expired_token_replaced(registry, origin, site, pull):
    tokens = origin("auth.test", lambda _: Reply(200, {"access_token": f"t{len(tokens.requests)}"}))

    def expire_at_the_layers(request):
        wanted = "t2" if is_layer(registry, request) or is_layer(registry, request, 1) else "t1"
        if request.headers.get("authorization") != f"Bearer {wanted}":
            return Reply(401, "", {"WWW-Authenticate": 'Bearer realm="https://auth.test/t"'})

    registry.intercept = expire_at_the_layers
    (site.path / "config.json").write_text('{"auths": {"registry.test": {"identitytoken": "r+"}}}')
    succeeded(pull(env={"DOCKER_CONFIG": site.path}))
    assert len(tokens.requests) == 2
    assert b"refresh_token=r%2B" in tokens.requests[0].body


def test_a_registry_cannot_send_the_client_to_plain_http(registry, origin, refused):
    inner = origin("inner.test", tls=False)
    require(registry, "never", 'Bearer realm="http://inner.test/token"')
    refused("does not use https://")
    registry.intercept = lambda _: Reply(302, "", {"Location": "http://inner.test/"})
    refused("without TLS")
    registry.intercept = lambda _: Reply(302, "", {"Location": "again"})
    refused("redirected more than 8 times")
    assert not inner.connections


def test_failures_are_retried_no_sooner_than_asked(registry, pull, refused):
    registry.intercept = lambda _: Reply(429, "", {"Retry-After": "3600"})
    refused("try again in 3600 s")

    def cut_short():
        yield registry.blobs[registry.manifest["layers"][0]["digest"]][:100_000]
        raise Cut

    def flaky(request):
        if is_layer(registry, request):
            times.append(time.monotonic())
            return next(failures, None)

    times, failures = [], iter([Reply(429, "", {"Retry-After": "1"}), Reply(200, cut_short())])
    registry.intercept = flaky
    succeeded(pull())
    assert len(times) == 3 and times[1] - times[0] >= 0.99


def test_a_broken_download_is_resumed(registry, pull):
    blob = registry.blobs[registry.manifest["layers"][0]["digest"]]

    def part(start):
        yield blob[start:start + 80_000]
        if start + 80_000 < len(blob):
            raise Cut

    def in_parts(request):
        if is_layer(registry, request):
            starts.append(int(request.headers.get("range", "0").strip("bytes=-")))
            return Reply(206 if starts[-1] else 200, part(starts[-1]))

    starts = []
    registry.intercept = in_parts
    succeeded(pull())
    assert starts == [0, 80_000, 160_000]


def test_layers_come_in_parallel_and_are_shared(registry, pull, yett, layers):
    together = threading.Barrier(2, timeout=PATIENCE)

    def meet(request):
        if is_layer(registry, request) or is_layer(registry, request, 1):
            together.wait()

    registry.intercept = meet
    succeeded(pull())
    registry.add("2", [*LAYERS, tar(file("c"))])
    registry.origin.requests.clear()
    succeeded(pull("registry.test/other:2"))
    assert len(registry.origin.requests) == 3
    assert len(layers()) == 3 * 3
    succeeded(yett("image", "rm", "registry.test/other:2", unprivileged=True))
    assert len(layers()) == 2 * 3
    succeeded(yett("image", "rm", NAME, unprivileged=True))
    assert not layers()


def test_every_digest_is_checked(registry, refused):
    good = dict(registry.blobs)
    for part in (registry.manifest["config"], registry.manifest["layers"][1]):
        registry.blobs[part["digest"]] = b"x" * part["size"]
        refused("does not match its digest")
        registry.blobs.update(good)
    registry.blobs[registry.manifest["layers"][1]["digest"]] += b"more"
    refused("longer than its manifest says")
    registry.blobs.update(good)

    other = images.add_blob({}, images.MANIFEST, b"other")
    registry.blobs[other["digest"]] = registry.manifest
    refused("does not match its digest", f"registry.test/app@{other['digest']}")
    registry.blobs["index"] = {"schemaVersion": 2, "manifests": [other]}
    refused("does not match its digest", "registry.test/app:index")
    registry.add("1", LAYERS, rootfs={"diff_ids": [images.digest(LAYERS[0])] * 2})
    refused("diff_id")


@pytest.mark.parametrize("change, text", [
    (lambda m: m.update(layers=m["layers"][:1] * 257), "257 layers, and the limit is 256"),
    (lambda m: m["layers"][0].update(size=(64 << 30) + 1), "limit of 64 GiB"),
    (lambda m: m.update(layers=[{**m["layers"][0], "size": 64 << 30}] * 5), "limit of 256 GiB"),
    (lambda m: m["config"].update(size=9 << 20), "limit of 8 MiB"),
    (lambda m: m.update(padding="x" * (4 << 20)), "limit of 4 MiB"),
    (lambda m: m["layers"][0].update(digest="sha256:../../etc"), "without a sha256 digest"),
    (lambda m: m["layers"][0].update(mediaType="application/wasm"), "application/wasm"),
    (lambda m: m.update(schemaVersion=1), "schemaVersion"),
    (lambda m: m.update(manifests=[]), "both an index and an image"),
])
def test_a_bad_manifest_is_refused_before_any_blob(registry, refused, change, text):
    change(registry.manifest)
    refused(text)
    assert len(registry.origin.requests) == 1


def test_other_platforms_and_endless_indexes_are_refused(registry, refused):
    registry.add("1", LAYERS, architecture="s390x")
    refused("is for linux/s390x")
    entry = images.add_blob(registry.blobs, images.MANIFEST, registry.manifest)
    foreign = {**entry, "platform": {"os": "windows", "architecture": "amd64"}}
    registry.blobs["1"] = {"schemaVersion": 2, "manifests": [foreign]}
    refused("it has: windows/amd64")
    for _ in range(5):
        registry.blobs["1"] = {"schemaVersion": 2, "manifests": [entry]}
        entry = images.add_blob(registry.blobs, images.INDEX, registry.blobs["1"])
    refused("limit of 4")


def test_a_killed_pull_leaves_nothing_that_looks_whole(registry, binary, site, spawn, yett, pull,
                                                       layers, cleanup):
    release = threading.Event()
    cleanup.callback(release.set)

    def stall():
        yield b"\x1f"
        release.wait(PATIENCE)

    registry.intercept = lambda request: is_layer(registry, request, 1) and Reply(200, stall())
    pulling = spawn(isolation.unprivileged([binary, "image", "pull", NAME, "--policy",
                                            site.write_policy({})]), env=site.environment())
    wait_until(lambda: any(is_layer(registry, each, 1) for each in registry.origin.requests))
    assert yett("image", "prune", unprivileged=True).stdout.endswith("kept while in use: 2\n")
    assert pulling.stop(signal.SIGKILL) == -signal.SIGKILL
    left = layers()
    assert left and not images.stored(yett, unprivileged=True)

    registry.intercept = lambda _: None
    succeeded(pull())
    assert len(layers()) == 2 * 3 and not set(left) & set(layers())


@pytest.mark.parametrize("content", [os.urandom, bytes], ids=["downloading", "unpacking"])
def test_a_full_disk_leaves_nothing(registry, site, cleanup, refused, pull, content):
    need_root()
    disk = isolation.user_directory(site.home / ".local")
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=1m,uid={isolation.UID}", "full", disk],
                   check=True)
    cleanup.callback(subprocess.run, ["umount", disk], check=True)
    registry.add("big", [LAYERS[0], tar(file("big", content(2 << 20)))])
    assert "yett image rm" in refused("No space left on device", "registry.test/app:big")
    succeeded(pull())


def test_pulls_and_removals_can_run_together(registry, yett, site, layers):
    policy = site.write_policy({})

    def churn(number):
        name = f"registry.test/app{number}:1"
        for _ in range(3):
            succeeded(yett("image", "pull", "--policy", policy, name, unprivileged=True))
            top = images.stored(yett, unprivileged=True)[name]["layers"]
            assert [os.listdir(layer) for layer in top] == [["b"], ["a"]]
            succeeded(yett("image", "rm", name, unprivileged=True))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(churn, range(4)))
    succeeded(yett("image", "prune", unprivileged=True))
    assert not layers()


def test_a_terminal_shows_progress(registry, binary, site):
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as terminal, open(theirs, "wb") as stderr:
        subprocess.run(isolation.unprivileged([binary, "image", "pull", NAME, "--policy",
                                               site.write_policy({})]),
                       env=site.environment(), stderr=stderr, check=True, timeout=PATIENCE)
        assert b"downloading [" in terminal.read(4096)


def test_a_run_pulls_its_image_once(registry, run):
    registry.add("system", [images.system()], {"Env": ["FROM=image"]})

    def launch(tag):
        return run(["sh", "-c", "echo $FROM"], "--image", f"registry.test/app:{tag}", policy={})

    first = launch("system")
    assert (first.returncode, first.stdout) == (0, "image\n") and "pulling" in first.stderr
    registry.origin.requests.clear()
    assert launch("system").stdout == "image\n" and not registry.origin.requests
    absent = launch("absent")
    assert absent.returncode == 125 and "404" in absent.stderr
