"""Real clients inside `yett run`, given no proxy or trust setting. docs/testing.md lists them."""
import os
import pathlib
import shutil
import subprocess

import pytest

from harness import isolation, need, need_module, pki, wait_until

PROGRAMS = pathlib.Path(__file__).parent / "programs"
PYTHON = "/usr/bin/python3"
WEB = {"allow": ["web.test", "http://web.test"]}


@pytest.fixture
def programs(tmp_path):
    """A copy that the unprivileged user can read."""
    return shutil.copytree(PROGRAMS, tmp_path / "programs")


@pytest.fixture
def web(nginx):
    server = nginx("web.test")
    (server.root / "index.html").write_text("hello")
    return server


def assert_untroubled(done, output):
    assert (done.returncode, done.stdout) == (0, output)
    assert not done.audit.events(type="http", verdict="deny")


@pytest.mark.parametrize("command", [
    "curl -sS --http1.1 https://web.test/",
    "curl -sS --http1.0 --no-alpn https://web.test/",
    "curl -sS http://web.test/",
    "wget -qO- https://web.test/",
    "wget -qO- http://web.test/",
])
def test_command_line_clients(web, run, command):
    need(command.split()[0])
    done = run(command.split(), policy=WEB)
    assert_untroubled(done, "hello")
    done.audit.wait(type="http", verdict="allow", url=command.split()[-1], status=200)


@pytest.mark.parametrize("origin_has_http2", [True, False])
def test_curl_gets_http2_whatever_the_origin_speaks(nginx, run, origin_has_http2):
    server = nginx("web.test", "location / { return 200 hello; }", http2=origin_has_http2)
    done = run([need("curl"), "-sS", "--http2", "-w", " %{http_version}", "https://web.test/"],
               policy=WEB)
    assert_untroubled(done, "hello 2")
    version = "2.0" if origin_has_http2 else "1.1"
    assert wait_until(lambda: server.requests) == [f"GET / HTTP/{version} 200"]


@pytest.mark.parametrize("module, call", [
    ("urllib.request", "urlopen(URL).read().decode()"),
    ("requests", "get(URL).text"),
    ("httpx", "get(URL).text"),
    ("httpx", "Client(http2=True).get(URL).text"),
])
def test_python_clients_despite_the_callers_proxy_settings(web, run, module, call):
    need_module(module)
    script = f"import {module}; URL = 'https://web.test/'; print({module}.{call})"
    done = run([PYTHON, "-c", script], policy=WEB,
               env={"ALL_PROXY": "socks5://127.0.0.1:1080", "NO_PROXY": "[::1]"})
    assert_untroubled(done, "hello\n")


def test_node_fetch(web, run):
    script = "fetch('https://web.test/').then(r => r.text()).then(console.log)"
    done = run([need("node"), "-e", script], policy=WEB)
    assert_untroubled(done, "hello\n")
    done.audit.wait(type="http", url="https://web.test/", status=200)


def java_home():
    return pathlib.Path(need("javac")).resolve().parents[1]


def test_java(web, run, programs):
    home = java_home()
    done = run([home / "bin/java", programs / "Fetch.java", "https://web.test/"], "--ro", programs,
               policy=WEB)
    assert_untroubled(done, f"HTTP_2 hello\nhello\n{home}\n")
    done.audit.wait_for(2, type="http", url="https://web.test/", status=200)


def test_java_with_a_trust_store_of_its_own(web, run, programs, tmp_path):
    # A JDK's home is where these three really are, so the rest can be links.
    home, system = tmp_path / "jdk", java_home()
    subprocess.run(["cp", "--recursive", "--symbolic-link", system, home], check=True)
    for name in ("bin/java", "lib/libjli.so", "lib/server/libjvm.so", "lib/security/cacerts"):
        (home / name).unlink()
        shutil.copy(system / name, home / name)
    done = run([home / "bin/java", programs / "Fetch.java", "https://web.test/"],
               "--ro", programs, "--ro", home, policy=WEB)
    assert_untroubled(done, f"HTTP_2 hello\nhello\n{home}\n")


def test_chromium_with_a_fresh_profile(web, run):
    (web.root / "index.html").write_text('<body><script src="https://web.test/a.js"></script>')
    (web.root / "a.js").write_text("document.write('made ' + 'by script')")
    done = run([need("chromium"), "--headless", "--no-sandbox", "--dump-dom", "https://web.test/"],
               policy=WEB)
    assert done.returncode == 0 and "made by script" in done.stdout
    done.audit.wait(type="http", url="https://web.test/a.js", status=200)


@pytest.mark.parametrize("security, target, rule", [
    ("secure", "rpc.test:443", {"url": "https://rpc.test/test.Echo/**"}),
    ("insecure", "rpc.test:80", {"url": "http://rpc.test/test.Echo/**", "plaintext": True}),
])
def test_grpc_streams_both_ways_with_an_injected_key(site, ca, spawn, run, programs, security,
                                                     target, rule):
    need_module("grpc")
    address, program = site.address("rpc.test"), programs / "grpc_echo.py"
    spawn([PYTHON, program, "server", address, *ca.issue("rpc.test")], port=443, address=address)
    policy = {"allow": [{**rule, "inject": {"headers": {"x-key": "${key}"}}}],
              "secrets": {"key": {"env": "KEY"}}}
    done = run([PYTHON, program, "client", security, target], "--ro", programs, policy=policy,
               env={"KEY": "the-real-key"})
    assert (done.returncode, done.stdout) == (0, "OK bye\nNOT_FOUND\nPERMISSION_DENIED\n")


@pytest.mark.parametrize("scheme", ["wss", "ws"])
def test_websocket(site, ca, spawn, run, programs, scheme):
    need_module("websockets")
    address, program = site.address("web.test"), programs / "websocket_echo.py"
    spawn([PYTHON, program, "server", address, *ca.issue("web.test")], port=443, address=address)
    done = run([PYTHON, program, "client", f"{scheme}://web.test/chat"], "--ro", programs,
               policy=WEB)
    assert_untroubled(done, "welcome\n1000\n")
    done.audit.wait(type="http", status=101, bytes_down=lambda count: count > 500_000)


def test_ssh(site, spawn, run, tmp_path):
    keys = isolation.user_directory(tmp_path / "keys")
    for name in ("host", "user"):
        subprocess.run([need("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", keys / name],
                       check=True)
    (keys / "known_hosts").write_text("git.test " + (keys / "host.pub").read_text())
    isolation.give_to_user(keys)
    address = site.address("git.test")
    settings = (f"ListenAddress={address}", f"AuthorizedKeysFile={keys}/user.pub", "StrictModes=no",
                "PidFile=none")
    spawn(isolation.unprivileged([need("sshd"), "-De", "-f", os.devnull, "-h", keys / "host",
                                  *(f"-o{setting}" for setting in settings)]),
          port=22, address=address)
    user = subprocess.check_output(["id", "-un", str(isolation.UID)], text=True).strip()
    done = run([need("ssh"), "-i", keys / "user", f"-oUserKnownHostsFile={keys}/known_hosts",
                f"{user}@git.test", "wc", "-c"], "--ro", keys, "--allow", "tcp://git.test:22",
               policy={}, input="x" * 300_000)
    assert_untroubled(done, "300000\n")
    done.audit.wait(type="tcp", verdict="allow", bytes_up=lambda count: count > 300_000)


def test_an_opened_host_and_a_tunnel_both_verify_under_the_users_own_ca(origin, run, ca):
    origin(["opened.test", "pinned.test"])
    done = run([need("curl"), "-sS", "-w", "%{certs}", "https://opened.test/", "--next", "-sS",
                "-w", "===%{certs}", "https://pinned.test/"],
               policy={"allow": ["opened.test", "tls://pinned.test"]})
    opened, pinned = done.stdout.split("===")
    assert done.returncode == 0
    assert ca.directory.name not in opened and ca.directory.name in pinned


def test_a_ca_that_the_policy_does_not_name_is_not_trusted(origin, run, tmp_path):
    origin("pinned.test", tls=pki.Authority(tmp_path / "stranger").server_context("pinned.test"))
    done = run([need("curl"), "-sS", "https://pinned.test/"], policy={"allow": "tls://pinned.test"})
    assert done.returncode == 60


def test_h2load(web, run):
    done = run([need("h2load"), "-n", "100000", "-c", "8", "-m", "16", "https://web.test/"],
               policy=WEB)
    assert "Application protocol: h2" in done.stdout
    assert "100000 succeeded, 0 failed, 0 errored" in done.stdout
    assert "100000 2xx" in done.stdout
    assert done.audit.text.count('"type":"http"') == 100000
