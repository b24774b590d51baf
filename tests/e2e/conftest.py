"""End-to-end tests: the real binary, real clients, and origins on loopback.

    /usr/bin/python3 -m pytest tests/e2e/test_TOPIC.py      # $YETT, or else build/yett

The session moves into network and mount namespaces with only `lo`, and each test file gets fresh
ones, so any port is free. A fixture that listens may therefore have module scope, but not session
scope. Whatever a fixture starts is stopped when the test ends. Start origins before the gateway:
the policy is told their names, addresses and CA.

    from harness import Reply, need

    def test_key_is_injected(origin, serve):
        api = origin("api.test", lambda request: Reply(201, {"id": 1}))
        gateway = serve({"allow": [...], "secrets": {...}}, env={"KEY": "k"})
        assert gateway.request("GET", "https://api.test/v1").status == 201
        assert api.requests[0].headers["authorization"] == "Bearer k"
        assert gateway.audit.wait(type="http")["verdict"] == "allow"

    def test_sandbox_reaches_it(origin, run):
        origin("api.test")
        done = run([need("curl"), "https://api.test/"], policy={"allow": ["api.test"]})
        assert (done.returncode, done.stdout) == (0, "ok")
        assert done.audit.wait(type="http")["status"] == 200

Fixtures, and the module in harness/ that has the details:

    origin(names, handler, tls=True, port=443)   HTTP/1.1; records .requests          origins.py
    raw_origin(names, handler, tls=False, port=) handler(wire) has the socket         origins.py
    nginx(names, config)                         ports 80 and 443, HTTP/1.1 and 2     origins.py
    serve(policy, env=)                          `yett serve`, ready; .request, .curl,
                                                 .connect, .tunnel, .tls, .reload     gateway.py
    run(command, *flags, policy=, root=False)    `yett run`; run.start() does not wait launcher.py
    api(policy, tls=False, root=False)           `yett api`, ready; .create, .node    api.py
    fleet(policy, count=3)                       several of them; .nodes, .balancer() nodes.py
    yett(*arguments, env=, input=)               any other command, to its end        process.py
    spawn(argv, port=)                           any other server                     process.py
    site                                         .address(name), .write_policy(p)     site.py
    ca                                           the origins' CA; .issue(names)       pki.py
    tmp_path                                     short, and the unprivileged user's
    private_network                              fresh namespaces for one test that changes them

A policy is a dict or YAML text, and `version` and `gateway:` are filled in (site.py). A sanitizer's
report from any yett process fails the test, as does a gateway that does not exit cleanly.
`need("program")` gives a program's path, or skips; under CI it fails. Mark a test that mostly
sleeps with `@pytest.mark.slow`.
"""
import contextlib
import functools
import pathlib
import shutil
import subprocess
import tempfile

import pytest

from harness import gateway, isolation, launcher, origins, pki, process
from harness.api import Api
from harness.nodes import Fleet
from harness.site import Site


@pytest.fixture(scope="session")
def session_path():
    with tempfile.TemporaryDirectory(prefix="yett-", dir="/tmp") as name:
        path = pathlib.Path(name)
        path.chmod(0o755)
        isolation.prepare_host(path)
        yield path


@pytest.fixture(scope="module", autouse=True)
def module_network(session_path):
    with isolation.fresh_namespaces():
        yield


@pytest.fixture
def private_network():
    with isolation.fresh_namespaces():
        yield


@pytest.fixture(scope="session")
def binary(session_path):
    """The path of a copy of yett that any user can run."""
    return process.copy_binary(session_path)


@pytest.fixture(scope="session")
def ca(session_path):
    return pki.Authority(session_path / "origin-ca")


@pytest.fixture
def tmp_path(session_path):
    path = isolation.user_directory(tempfile.mkdtemp(prefix="", dir=session_path))
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def cleanup(tmp_path):
    """An ExitStack that unwinds when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def small_disk(tmp_path, cleanup):
    """A folder that holds 256 KiB."""
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run([process.need("mount"), "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk],
                   check=True)
    cleanup.callback(subprocess.run, [process.need("umount"), "--lazy", disk], check=True)
    return disk


@pytest.fixture
def site(tmp_path, ca):
    return Site(tmp_path, ca)


def factory(cleanup, kind, *leading):
    return lambda *args, **options: cleanup.enter_context(kind(*leading, *args, **options))


@pytest.fixture
def origin(cleanup, site):
    return factory(cleanup, origins.Origin, site)


@pytest.fixture
def raw_origin(cleanup, site):
    return factory(cleanup, origins.RawOrigin, site)


@pytest.fixture
def nginx(cleanup, site):
    return factory(cleanup, origins.Nginx, site)


@pytest.fixture
def spawn(cleanup):
    return factory(cleanup, process.Server)


@pytest.fixture
def serve(cleanup, binary, site):
    return factory(cleanup, gateway.Gateway, binary, site)


@pytest.fixture
def api(cleanup, binary, site):
    return factory(cleanup, Api, binary, site)


@pytest.fixture
def fleet(cleanup, binary, site):
    return factory(cleanup, Fleet, binary, site)


@pytest.fixture
def run(cleanup, binary, site):
    return launcher.Launcher(binary, site, cleanup)


@pytest.fixture
def yett(binary, site):
    return functools.partial(process.run_yett, binary, site)
