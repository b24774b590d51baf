"""`min_age` hides new releases from real package managers, and refuses their files."""
import base64
import datetime
import gzip
import hashlib
import json
import urllib.request

import pytest

from harness import Reply, isolation, need, need_module, wait_until
from harness.origins import Cut
from harness.packages import npm_tarball, wheel, wheel_metadata

MODULES = isolation.TOOLS + "/registry/node_modules"
CLIENTS = isolation.TOOLS + "/clients"
REGISTRY = "https://npm.test/repo"
NPM = {"preset": "npm", "registry": REGISTRY, "min_age": "7d"}
PYPI = {"preset": "pypi", "min_age": "7d"}
SIMPLE_JSON = "application/vnd.pypi.simple.v1+json"


def ago(days):
    time = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(days=days)
    return time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def outcome(response):
    return "allow" if response.status == 200 else response.json()["error"]


# npm

AGES = {"1.9.0": 20, "1.10.0": 30, "1.11.0-rc.1": 10, "1.12.0": 6.9, "2.0.0": 7.1, "0.1.0": None}
DOCUMENT = {"name": "pad", "dist-tags": {"latest": "1.12.0", "next": "2.0.0", "new": "1.12.0"},
            "versions": {name: {"version": name, "readme": '"}]\\'} for name in AGES},
            "time": {"created": ago(99), **{name: ago(age) for name, age in AGES.items() if age}}}


def npm_registry(request):
    if request.path.endswith(".tgz"):
        return Reply(200, "file")
    return Reply(200, json.dumps(DOCUMENT, indent=1),
                 {"Content-Type": "application/json", "ETag": '"1"'})


def test_npm_metadata_loses_what_is_new_or_undated(origin, serve):
    registry = origin("npm.test", npm_registry)
    gateway = serve({"allow": [NPM]})
    for name in "pad", "@acme%2fpad", "@acme/pad", "pad/":
        response = gateway.get(f"{REGISTRY}/{name}", {
            "Accept": "application/vnd.npm.install-v1+json", "If-None-Match": '"1"'})
        kept = ["1.9.0", "1.10.0", "1.11.0-rc.1", "2.0.0"]
        assert response.json() == {
            "name": "pad", "dist-tags": {"latest": "1.10.0", "next": "2.0.0"},
            "versions": {name: DOCUMENT["versions"][name] for name in kept},
            "time": {name: DOCUMENT["time"][name] for name in ["created", *kept]}}
        assert "etag" not in response.headers
        sent = registry.requests[-1].headers
        assert sent["accept"] == "application/json" and "if-none-match" not in sent
    assert gateway.request("HEAD", REGISTRY + "/pad").status == 200
    assert gateway.get(REGISTRY + "/pad?write=true").json() == DOCUMENT
    assert gateway.get(REGISTRY + "/pad/-/pad-1.9.0.tgz").text == "file"
    assert not gateway.audit.events(type="package_lookup") and len(registry.requests) == 7


def test_a_file_passes_only_if_it_is_known_to_be_old(origin, serve):
    registry = origin("npm.test", npm_registry)
    gateway = serve({"allow": [{**NPM, "min_age": {"age": "7d", "except": ["@own/*"]}}]})
    for wanted, paths in {
        "allow": ["pad/-/pad-2.0.0.tgz", "@a/pad/-/pad-1.9.0.tgz", "@a%2Fpad/-/@a/pad-1.9.0.tgz",
                  "@own/pad/-/pad-1.12.0.tgz", "-/ping"],
        "package_too_new": ["pad/-/pad-1.12.0.tgz", "pad/-/pad-1.12.0%2etgz?a", "pad/1.12.0",
                            "@a/pad/-/pad-1.12.0.tgz"],
        "package_age_unknown": ["pad/-/pad-0.1.0.tgz", "pad/-/pad-9.0.0.tgz", "pad/-/x-1.9.0.tgz",
                                "pad/-/pad-created.tgz", "pad//-/pad-1.12.0.tgz", "pad/a.tgz",
                                "pad/-/pad-1.12.0.tgz;-1.9.0.tgz", "download/pad/1.12.0/ab",
                                "pad/-/pad-1.12.0.TGZ", "-/pad-1.12.0.tgz", "a" * 1025],
    }.items():
        for path in paths:
            assert outcome(gateway.get(f"{REGISTRY}/{path}")) == wanted, path
    assert len([request for request in registry.requests if ".tgz" in request.path]) == 4
    lookup = gateway.audit.wait(type="package_lookup", path="/repo/@a%2fpad", status=200)
    gateway.audit.wait(type="http", request_id=lookup["request_id"], verdict="allow")
    assert gateway.get(REGISTRY + "/@own%2fpad").json() == DOCUMENT
    assert outcome(gateway.get("https://codeload.github.com/a/b/tar.gz/c")) == "not_allowed"


def test_a_registry_that_gives_no_dates_serves_no_files(origin, serve):
    def cut():
        yield "{"
        raise Cut

    replies = {"gone": Reply(404), "page": Reply(200, "<html>"), "broken": Reply(200, '{"time":'),
               "bare": Reply(200, {"versions": {"1.0.0": {}}}), "down": Reply(503),
               "cut": Reply(200, cut()), "denied": Reply(200, DOCUMENT)}
    registry = origin("npm.test", lambda request: replies[request.path.split("/")[2]])
    gateway = serve({"allow": [NPM], "deny": [REGISTRY + "/denied"]})
    for name in replies:
        response = gateway.get(f"{REGISTRY}/{name}/-/{name}-1.0.0.tgz")
        assert response.status == (502 if name in ("down", "cut") else 403), name
    assert [request.path.split("/", 2)[2] for request in registry.requests] == list(replies)[:-1]
    assert outcome(gateway.get(REGISTRY + "/page")) == "package_age_unknown"
    assert gateway.get(REGISTRY + "/bare").json() == {"versions": {}}


def test_metadata_is_bounded(origin, serve):
    def padded(request):
        body = gzip.compress(b"{}".ljust(int(request.query)), 1)
        return Reply(200, body, {"Content-Type": "application/json", "Content-Encoding": "gzip"})

    origin("npm.test", padded)
    gateway = serve({"allow": [NPM]})
    assert gateway.get(f"{REGISTRY}/pad?{128 << 20}").json() == {}
    with pytest.raises((EOFError, OSError)):
        gateway.get(f"{REGISTRY}/pad?{(128 << 20) + 1}")
    assert "128 MiB" in gateway.audit.wait(type="http", error="package_age_unknown")["reason"]


def test_metadata_that_is_not_read_counts_against_the_sandbox(origin, serve):
    text = json.dumps({"readme": "a" * (90 << 20)}, separators=(",", ":")).encode()
    packed = Reply(200, gzip.compress(text, 1),
                   {"Content-Type": "application/json", "Content-Encoding": "gzip"})
    origin("npm.test", lambda _: packed)
    gateway = serve({"allow": [NPM]})
    streams = (gateway.get(REGISTRY + "/pad", stream=True).chunks() for _ in range(2))
    unread = [(next(chunks), chunks) for chunks in streams]
    with pytest.raises((EOFError, OSError)):
        gateway.get(REGISTRY + "/pad")
    gateway.audit.wait(type="http", error="too_many_connections")
    for first, chunks in unread:
        assert first + b"".join(chunks) == text
    assert gateway.curl("--http2", "-o/dev/null", "-w%{size_download}",
                        REGISTRY + "/pad").stdout == str(len(text))


def test_a_lookup_logs_in_as_the_request_does(origin, serve):
    registry = origin("npm.test", npm_registry)
    keyed = serve({"allow": [{**NPM, "secret": "key"}], "secrets": {"key": {"env": "KEY"}}},
                  env={"KEY": "k3y-of-the-test"})
    for gateway in keyed, serve({"allow": [NPM]}):
        response = gateway.get(REGISTRY + "/pad/-/pad-1.9.0.tgz", {"Authorization": "own"})
        assert response.text == "file"
    assert [request.headers["authorization"] for request in registry.requests] == [
        "Bearer k3y-of-the-test"] * 2 + ["own"] * 2


def test_a_lookup_ends_with_its_request(origin, serve):
    registry = origin("npm.test", lambda request: request.wire.read_request())
    gateway = serve({"allow": [NPM]})
    with gateway.tls("npm.test") as wire:
        wire.send("GET /repo/pad/-/pad-1.9.0.tgz HTTP/1.1\r\nHost: npm.test\r\n\r\n")
        wait_until(lambda: registry.requests)
        gateway.reload({"allow": [NPM], "deny": ["npm.test"]})
        assert wire.read_response().status == 403
    gateway.audit.wait(type="package_lookup", status=0)


def test_yarns_registry_is_covered(origin, serve):
    origin("registry.yarnpkg.com", npm_registry)
    gateway = serve({"allow": [{"preset": "npm", "min_age": "7d"}]},
                    env={"npm_config_registry": REGISTRY})
    assert "1.12.0" not in gateway.get("https://registry.yarnpkg.com/pad").text
    refusal = gateway.get("https://registry.yarnpkg.com/pad/-/pad-1.12.0.tgz")
    assert outcome(refusal) == "package_too_new"


def publish(address, name, version):
    manifest = {"name": name, "version": version}
    data, file = npm_tarball(manifest), f"{name}-{version}.tgz"
    dist = {"tarball": f"http://npm.test/{name}/-/{file}", "shasum": hashlib.sha1(data).hexdigest()}
    document = {"_id": name, "name": name, "dist-tags": {"latest": version},
                "versions": {version: {**manifest, "dist": dist}},
                "_attachments": {file: {"data": base64.b64encode(data).decode(),
                                        "length": len(data)}}}
    urllib.request.urlopen(urllib.request.Request(
        f"http://{address}/{name.replace('/', '%2f')}", json.dumps(document).encode(),
        {"Content-Type": "application/json"}, method="PUT")).close()


@pytest.fixture
def verdaccio(site, spawn):
    """Has pad and @acme/pad, each with an old 1.0.0 and a 1.1.0 from just now."""
    program, address = need(MODULES + "/verdaccio/bin/verdaccio"), site.address("npm.test")
    config = site.path / "verdaccio.yaml"
    config.write_text(json.dumps({
        "storage": str(site.path / "storage"), "web": {"enable": False}, "uplinks": {},
        "packages": {"**": {"access": "$all", "publish": "$all"}}, "listen": f"{address}:80"}))
    spawn([need("node"), program, "--config", config], port=80, address=address,
          env=site.environment())
    for name in "pad", "@acme/pad":
        publish(address, name, "1.0.0")
        publish(address, name, "1.1.0")
        stored = site.path / "storage" / name / "package.json"
        document = json.loads(stored.read_text())
        document["time"]["1.0.0"] = ago(30)
        stored.write_text(json.dumps(document))


@pytest.mark.parametrize("add, install, lock", [
    ("npm install --no-audit", "npm ci --no-audit", "package-lock.json"),
    (f"node {MODULES}/pnpm/bin/pnpm.cjs add",
     f"node {MODULES}/pnpm/bin/pnpm.cjs install --frozen-lockfile", "pnpm-lock.yaml"),
    (f"node {MODULES}/yarn/bin/yarn.js --registry http://npm.test add",
     f"node {MODULES}/yarn/bin/yarn.js install --frozen-lockfile", "yarn.lock"),
], ids=["npm", "pnpm", "yarn"])
def test_node_clients_settle_on_an_old_version_and_cannot_lock_a_new_one(verdaccio, run, add,
                                                                         install, lock):
    need("npm")
    preset = {"preset": "npm", "registry": "http://npm.test"}
    versions = """node -p '["pad", "@acme/pad"].map(n => require(n + "/package").version) + ""'"""

    def shell(script, min_age, **options):
        return run(f"export npm_config_update_notifier=false; {script}", "--ro", MODULES,
                   policy={"allow": [{**preset, "min_age": min_age}]}, **options)

    done = shell(f"echo {{}} >package.json; {add} pad @acme/pad >&2 && {versions} &&"
                 f"tar c package.json {lock} | base64", {"age": "7d", "except": ["@acme/*"]})
    chosen, project = done.stdout.split("\n", 1)
    assert chosen == "1.0.0,1.1.0"
    done = shell(f"base64 -d | tar x && {install} >&2", "7d", input=project)
    assert done.returncode != 0 and "403" in done.stderr
    assert "@acme/pad 1.1.0" in done.audit.wait(type="http", error="package_too_new")["reason"]
    assert lock != "package-lock.json" or "less than 7d ago" in done.stderr


# PyPI

FILES = "https://files.pythonhosted.org/packages/ab/cd/"
OLD, NEW = "my_pad-1.0-py3-none-any.whl", "my_pad-1.1-py3-none-any.whl"
REBUILT, SOURCE, UNDATED = "my_pad-1.0-1-py3-none-any.whl", "My.Pad-0.9.tar.gz", "my-pad-0.8.zip"


@pytest.fixture
def pypi(origin):
    contents = {OLD: wheel("my_pad", "1.0", "old"), NEW: wheel("my_pad", "1.1", "new"),
                REBUILT: wheel("my_pad", "1.0", "rebuilt"), SOURCE: b"", UNDATED: b""}
    dates = {OLD: ago(30), NEW: ago(1), REBUILT: ago(1), SOURCE: ago(40), UNDATED: None}
    files = [{"filename": name, "url": FILES + name, "upload-time": dates[name], "size": len(data),
              "hashes": {"sha256": hashlib.sha256(data).hexdigest()}, "requires-python": ">=3",
              "yanked": False, "core-metadata": name.endswith(".whl")}
             for name, data in contents.items()]
    index = {"meta": {"api-version": "1.1"}, "versions": ["0.8", "0.9", "1.0", "1.1"],
             "name": "my-pad", "files": files}
    old, new = ({"filename": name, "upload_time_iso_8601": dates[name]} for name in (OLD, NEW))
    pages = {"/simple/my-pad/": Reply(200, index, {"Content-Type": SIMPLE_JSON}),
             "/pypi/my-pad/json": Reply(200, {"releases": {"1.0": [old], "1.1": [new]},
                                              "urls": [new]})}

    def download(request):
        name = request.path.rsplit("/", 1)[1]
        return Reply(200, contents[name] if name in contents else
                     wheel_metadata(*name.split("-")[:2]))

    origin("pypi.org", lambda request: pages.get(request.path, Reply(404)))
    return origin("files.pythonhosted.org", download)


def test_pypi_is_judged_file_by_file(pypi, serve):
    gateway = serve({"allow": [PYPI]})
    for name, wanted in [(OLD, "allow"), (OLD + ".metadata", "allow"), (SOURCE, "allow"),
                         (NEW, "package_too_new"), (NEW + ".metadata", "package_too_new"),
                         (REBUILT, "package_too_new"), (UNDATED, "package_age_unknown"),
                         ("other-1.0.zip", "package_age_unknown"), ("x", "package_age_unknown")]:
        assert outcome(gateway.get(FILES + name)) == wanted, name
    assert outcome(gateway.get("https://files.pythonhosted.org/" + NEW)) == "package_age_unknown"
    assert len(pypi.requests) == 3
    index = gateway.get("https://pypi.org/simple/my-pad/", {"Accept": SIMPLE_JSON}).json()
    assert [file["filename"] for file in index["files"]] == [OLD, SOURCE]
    assert index["versions"] == ["0.9", "1.0"] and index["name"] == "my-pad"
    page = gateway.get("https://pypi.org/simple/my-pad/", {"Accept": "text/html"})
    assert page.headers["content-type"].startswith("text/html") and page.text.count("<a ") == 2
    assert f'href="{FILES}{OLD}#sha256={index["files"][0]["hashes"]["sha256"]}"' in page.text
    assert 'data-requires-python="&#62;=3"' in page.text and "data-yanked" not in page.text
    api = gateway.get("https://pypi.org/pypi/my-pad/json").json()
    assert (list(api["releases"]), api["urls"]) == (["1.0"], [])
    excepting = serve({"allow": [{**PYPI, "min_age": {"age": "7d", "except": ["My_Pad"]}}]})
    assert excepting.get(FILES + NEW).status == 200


@pytest.mark.parametrize("install", [
    "python3 -m pip install -q", CLIENTS + "/bin/uv pip install --python /usr/bin/python3",
], ids=["pip", "uv"])
def test_python_clients_settle_on_an_old_version_and_cannot_pin_a_new_one(pypi, run, install):
    need_module("pip")
    need(CLIENTS + "/bin/uv")
    install += " -i https://pypi.org/simple --target lib"
    done = run(f"""{install} my-pad && python3 lib/my_pad.py &&
               ! {install} -U my-pad==1.1 && ! {install} -U {FILES}{NEW}""", "--ro", CLIENTS,
               policy={"allow": [PYPI]})
    assert (done.returncode, done.stdout) == (0, "old\n")
    done.audit.wait(type="http", error="package_too_new")
    assert {request.path.rsplit("/", 1)[1] for request in pypi.requests} <= {OLD, OLD + ".metadata"}
