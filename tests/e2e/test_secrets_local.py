"""Secrets from variables, files and commands; the cache; and a secret that must turn up nowhere."""
import base64
import json
import os
import pathlib
import urllib.parse

import pytest

from harness import Cut, Reply, need, wait_until
from harness.secrets import BEARER, SECRET, injected, policy_for, start_up_error


@pytest.mark.parametrize("source, content, cause", [
    ({"env": "UNSET"}, "", "UNSET is not set"),
    ({"env": "EMPTY"}, "", "EMPTY is empty"),
    ({"file": "absent"}, "", "No such file"),
    ({"file": "."}, "", "not a regular file"),
    ({"file": "key"}, "\n", "is empty"),
    ({"file": "key"}, "hidden\n\n", "not legal in a header"),
    ({"file": "key"}, "hidden ", "ends with a space"),
    ({"file": "key"}, "hidden".ljust(65537, "x"), "too large"),
    ({"file": "key", "key": "b"}, '{"a": "hidden"}', "field 'b' is missing"),
    ({"command": ["no-such-program"]}, "", "cannot run"),
    ({"command": ["sh", "-c", "cat key; cat key >&2; exit 3"]}, "hidden", "status 3"),
    ({"command": ["sh", "-c", "kill $$"]}, "", "signal 15"),
    ({"command": ["sleep", "60"], "timeout": "100ms"}, "", "timed out"),
    ({"command": ["head", "-c", "100000", "/dev/zero"]}, "", "too large"),
    ({"command": ["true"]}, "", "is empty"),
], ids=lambda value: str(value)[:24])
def test_a_bad_secret_is_fatal_at_start_and_is_named_but_not_shown(yett, site, source, content,
                                                                   cause):
    (site.path / "key").write_text(content)
    said = start_up_error(yett, site, policy_for(source), env={"EMPTY": ""})
    assert "secret 'key'" in said and cause in said
    assert "hidden" not in said


def test_a_key_that_is_pasted_for_a_name_is_not_repeated(run):
    done = run("echo ran", "--secret", "ghp_Pasted0123456789abcdef@api.test")
    assert done.returncode == 125 and "looks like the key itself" in done.stderr
    assert "Pasted" not in done.stderr + done.stdout


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_final_newline_is_no_part_of_a_key(origin, serve, tmp_path, ending):
    api = origin("api.test")
    (tmp_path / "login").write_text(json.dumps({"token": "second" + ending}))
    policy = policy_for({"env": "KEY"}, {"headers": {"Authorization": "${key} ${member}"}})
    policy["secrets"]["member"] = {"file": "login", "key": "token"}
    assert injected(serve(policy, env={"KEY": "first" + ending}), api) == "first second"


def test_key_reaches_into_nested_json(origin, serve, yett, site, tmp_path):
    api = origin("api.test")
    (tmp_path / "login").write_text(json.dumps({
        "a": {"b": "shadowed", "list": [{"id": 7}], "x.y": {"z": "dotted"}, "s/t~": "escaped"},
        "a.b": "literal", "/a": "slash"}))
    keys = {"a.b": "literal", "/a/b": "shadowed", "a.list.0.id": "7", "/a/list/0/id": "7",
            "a.x.y.z": "dotted", "/a/s~1t~0": "escaped", "/a": "slash"}
    names = " ".join(f"${{k{i}}}" for i in range(len(keys)))
    policy = policy_for({"file": "login"},
                        {"headers": {"Authorization": names + " ${key.a.list.0.id}"}})
    policy["secrets"].update({f"k{i}": {"file": "login", "key": key} for i, key in enumerate(keys)})
    assert injected(serve(policy), api).split() == [*keys.values(), "7"]
    assert "field 'a.list.1.id' is missing" in start_up_error(
        yett, site, policy_for({"file": "login", "key": "a.list.1.id"}))


def test_the_largest_value_is_taken(origin, serve, tmp_path):
    origin("api.test")
    (tmp_path / "key").write_text("x" * 65536 + "\n")
    gateway = serve(policy_for({"file": "key"}, {"swap": "key"}))
    assert gateway.get("https://api.test/").status == 200


def test_a_file_is_followed_through_the_link_swap_of_kubernetes(origin, serve, tmp_path):
    def publish(version):
        (tmp_path / version).mkdir()
        (tmp_path / version / "key").write_text(f"\ufeffvalue-{version}\r\n", "utf-8")
        (tmp_path / "..new").symlink_to(version)
        (tmp_path / "..new").rename(tmp_path / "..data")
    api = origin("api.test")
    publish("one")
    (tmp_path / "key").symlink_to("..data/key")
    gateway = serve(policy_for({"file": "key"}))
    assert injected(gateway, api) == "value-one"
    publish("two")
    wait_until(lambda: injected(gateway, api) == "value-two")
    gateway.audit.wait(type="secret", name="key", backend="file", action="rotated")


def test_a_command_runs_once_with_no_shell_and_its_json_has_fields(origin, serve, tmp_path):
    api = origin("api.test")
    output = json.dumps({"User": "$HOME; a", "pin": 1234})
    source = {"command": ["sh", "-c", 'echo >> runs; echo "$0"', output]}
    gateway = serve(policy_for(source, {"headers": {"Authorization": "${key.user}:${key.pin}"}}))
    assert [injected(gateway, api) for _ in range(3)] == ["$HOME; a:1234"] * 3
    assert (tmp_path / "runs").read_text() == "\n"


def test_the_last_value_serves_until_it_expires_and_then_nothing_goes_out(origin, serve, tmp_path):
    api = origin("api.test")
    (tmp_path / "key").write_text("first-value")
    gateway = serve(policy_for({"file": "key", "refresh": "50ms", "ttl": "2s"}))
    (tmp_path / "key").unlink()
    assert injected(gateway, api) == "first-value"
    assert "No such file" in gateway.audit.wait(type="secret", action="failed")["error"]
    wait_until(lambda: injected(gateway, api) is None)
    refusal = gateway.get("https://api.test/").json()
    assert refusal["error"] == "secret_unavailable" and "'key'" in refusal["reason"]
    assert {request.headers["authorization"] for request in api.requests} == {"Bearer first-value"}
    (tmp_path / "next").write_text("second-value")
    (tmp_path / "next").rename(tmp_path / "key")  # Reading it empty would be another failure.
    wait_until(lambda: injected(gateway, api) == "second-value")
    gateway.audit.wait(type="secret", action="rotated")
    assert [event["action"] for event in gateway.audit.events(type="secret")] == [
        "fetched", "failed", "expired", "rotated"]


def test_a_reload_reads_secrets_afresh_and_keeps_the_old_policy_if_one_is_bad(origin, serve,
                                                                              tmp_path):
    api = origin("api.test")
    (tmp_path / "key").write_text("first-value")
    gateway = serve(policy_for({"file": "key", "refresh": "1h"}), env={"OTHER": "other-value"})
    assert injected(gateway, api) == "first-value"
    (tmp_path / "key").write_text("second-value")
    gateway.reload()
    wait_until(lambda: injected(gateway, api) == "second-value")
    assert "UNSET is not set" in json.dumps(gateway.reload(policy_for({"env": "UNSET"})))
    assert injected(gateway, api) == "second-value"
    gateway.reload(policy_for({"env": "OTHER"}))
    assert injected(gateway, api) == "other-value"


def forms_of(secret):
    cores = [base64.b64encode(b"xx"[:shift] + secret.encode())[4:-4].decode() for shift in range(3)]
    return [secret, urllib.parse.quote(secret, safe=""), *cores]


def misbehave(request):
    """Each path is a way to fail, and each echoes the request where it can."""
    echo = request.head.replace(b"\r\n", b" ")
    raw = {"/garbage": echo + b"\r\n\r\n",
           "/status": b"HTTP/1.1 " + echo + b"\r\n\r\n",
           "/field": b"HTTP/1.1 200 OK\r\n" + echo + b"\r\n\r\n",
           "/length": b"HTTP/1.1 200 OK\r\nContent-Length: " + echo + b"\r\n\r\n",
           "/chunk": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + echo + b"\r\n",
           "/short": b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n" + echo,
           "/upgrade": b"HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: " + echo + b"\r\n\r\n"}
    if request.path in raw:
        return request.wire.send(raw[request.path])
    if request.path == "/close":
        raise Cut
    headers = {"/coding": {"Content-Encoding": SECRET}, "/gzip": {"Content-Encoding": "gzip"},
               "/redirect": {"Location": f"https://elsewhere.test{request.target}"}}
    return Reply(302 if request.path == "/redirect" else 500, echo, headers.get(request.path))


PLANTED_URLS = [*(f"https://api.test/{path}" for path in
                  "garbage status field length chunk short upgrade close coding gzip redirect "
                  "error denied a/../b".split()),
                "https://down.test/", "https://wrong.test/", "https://private.test/",
                "https://unlisted.test/", "http://api.test/", "http://yett.internal/"]


@pytest.fixture
def planted_policy(origin, site, ca):
    origin("api.test", misbehave)
    origin("wrong.test", tls=ca.server_context("another.test"))
    site.address("down.test")
    site.hosts["private.test"] = "127.0.0.2"
    (site.path / "key").write_text(SECRET)
    inject = {"headers": {"X-Key": "${key}"}, "basic": {"user": "u", "password": "${other}"},
              "query": {"k": "${key}"}}
    return {"allow": [{"url": f"https://{name}.test/**", "inject": inject}
                      for name in ("api", "down", "wrong", "private")],
            "deny": ["https://api.test/denied"],
            "secrets": {"key": {"env": "KEY", "placeholder": "KEY"}, "other": {"file": "key"}}}


def assert_absent(**texts):
    for name, text in texts.items():
        assert text, name
        for form in forms_of(SECRET):
            assert form not in text, f"{name}: {text[max(text.find(form) - 300, 0):][:600]}"


def test_a_planted_secret_is_in_nothing_that_a_gateway_writes(planted_policy, serve, yett, site):
    gateway = serve(planted_policy, env={"KEY": SECRET})
    seen = gateway.curl("-v", "-L", *PLANTED_URLS, "--path-as-is", errors="replace")
    traced = gateway.curl("-v", "-X", "TRACE", "https://api.test/")
    assert "X-Key: ***" in seen.stdout
    gateway.reload({**planted_policy, "secrets": {"key": SECRET}})
    (site.path / "key").write_text(SECRET + "\r\nX: y")
    gateway.reload(planted_policy)
    assert len(gateway.audit.wait_for(len(PLANTED_URLS), type="http")) >= len(PLANTED_URLS)
    assert yett("report", gateway.audit.path, "-o", "report.html").returncode == 0
    assert_absent(
        client=seen.stdout + seen.stderr + traced.stdout, metrics=gateway.admin("/metrics").text,
        audit=gateway.audit.text, stderr=gateway.stderr + gateway.stdout,
        log=yett("log", gateway.audit.path).stdout, report=(site.path / "report.html").read_text(),
        env=yett("env", "--policy", gateway.policy_path, env={"KEY": SECRET}).stdout,
        arguments="".join(pathlib.Path(f"/proc/{pid}/cmdline").read_text()
                          for pid in (gateway.pid, gateway.worker_pid)))


def test_a_planted_secret_is_in_nothing_that_a_sandbox_can_read(planted_policy, run, site):
    need("curl")
    script = (f"curl -sv -L --path-as-is {' '.join(PLANTED_URLS)}; env; "
              "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; "
              'find . "$HOME" /tmp /run /dev/shm -type f -size -1000k -exec cat {} +')
    done = run(script, "--workspace", site.path, policy=planted_policy, env={"KEY": SECRET},
               errors="replace")
    assert "X-Key: ***" in done.stdout and "KEY=yett-placeholder-" in done.stdout
    assert_absent(output=done.stdout + done.stderr, audit=done.audit.text)


def test_a_sandbox_can_neither_read_nor_change_the_script_of_a_secret(run, site):
    script, text = site.path / "get-key", f"#!/bin/sh\necho {SECRET}\n"
    script.write_text(text)
    script.chmod(0o777)
    done = run(f"cd {site.path}; cat get-key; echo id >>get-key; rm -f get-key; echo ran",
               "--workspace", f"{site.path}:rw", policy=policy_for({"command": ["./get-key"]}))
    assert (done.stdout, script.read_text()) == ("ran\n", text)


def test_the_worker_is_given_only_the_fields_that_rules_send(origin, serve, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root may read the worker's memory")
    api = origin("api.test")
    (tmp_path / "key").write_text(json.dumps({"sent": SECRET, "kept": "never-leaves-the-keeper"}))
    gateway = serve(policy_for({"file": "key", "key": "sent"}, BEARER))
    assert injected(gateway, api) == SECRET
    memory = writable_memory(gateway.worker_pid)
    assert SECRET.encode() in memory and b"never-leaves-the-keeper" not in memory


def writable_memory(pid, largest=16 << 20):
    """Larger mappings are the sanitizers' shadow."""
    pieces = []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(word, 16) for word in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start <= largest:
                pieces.append(os.pread(memory.fileno(), end - start, start))
    return b"".join(pieces)
