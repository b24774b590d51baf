"""Requests that wait for approval: `ask:`, --ask, the answers, and the webhook."""
import base64
import hmac
import subprocess
import time

import pytest

from harness import Reply, isolation, need, wait_until
from harness.approvals import Person, refused_after_webhook_fails
from harness.dns import Resolver
from harness.git_server import GitServer
from harness.microvm import BOOT_SECONDS, MICROVM, settings_fixture
from harness.sandboxes import python
from harness.watching import user_fixture

user = user_fixture()
microvm_settings = settings_fixture()


@pytest.fixture
def person(yett):
    return Person(yett)


@pytest.fixture(params=["native", "gvisor"])
def runtime(request):
    if request.param == "gvisor":
        need("runsc")
    return f"--runtime={request.param}"


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_an_ask_beats_an_allow_and_once_is_once(run, origin, person, runtime, version):
    api = origin("api.test")
    sandbox = run.start(f"""curl -s https://api.test/read
        for n in 1 2; do curl -s {version} -X DELETE -d body$n https://api.test/x; done""", runtime,
                        policy={"allow": ["api.test"], "ask": ["DELETE https://api.test/**"]})
    first = person.next_question()
    assert (first["method"], first["url"]) == ("DELETE", "https://api.test/x")
    assert first["answers"] == ["once", "run", "no"] and len(api.requests) == 1
    assert not person.answer(first, "always") and person.answer(first, "once")
    second = wait_until(lambda: [one for one in person.questions() if one["id"] != first["id"]])[0]
    assert person.answer(second, "no")
    assert sandbox.wait() == 0 and '"not_approved"' in sandbox.stdout
    assert [request.body for request in api.requests[1:]] == [b"body1"]
    assert [(event["answer"], event["by"]) for event in sandbox.audit.events(type="answer")] == [
        ("once", f"uid {isolation.UID}"), ("no", f"uid {isolation.UID}")]


def test_not_even_a_lookup_leaves_before_the_answer(run, origin, site, person):
    origin("new.test")
    with Resolver({"new.test": site.address("new.test")}) as resolver:
        upstream = {"resolvers": [resolver.endpoint], "hosts": None}
        sandbox = run.start("curl -s https://new.test/", "--ask",
                            policy={"gateway": {"upstream": upstream, "dns": "real"}})
        question = person.next_question()
        assert resolver.asked == []
        assert person.answer(question, "once")
        assert (sandbox.wait(), sandbox.stdout) == (0, "ok") and resolver.asked


# Each prints the version of HTTP that it spoke, and what it got.
CURL = "curl -s -w ' %{{http_version}}\\n' {} https://{}/"
GIT = ("GIT_TRACE_CURL=~/trace git -c {} clone -q https://{}/app.git && echo $(cat app/README) "
       "$(grep -m1 -o 'Recv header: HTTP/[0-9.]*' ~/trace | cut -d/ -f2); rm -r app ~/trace")


@pytest.mark.parametrize("runtime", ["native", "gvisor",
                                     pytest.param("microvm", marks=pytest.mark.vm)], indirect=True)
def test_curl_and_git_wait_over_each_protocol(run, origin, ca, person, tmp_path, runtime, request):
    """A tunnel's client sees the origin's own certificate, and the origin speaks only HTTP/1.1."""
    settings = request.getfixturevalue("microvm_settings") if runtime == MICROVM else {}
    repository = GitServer(tmp_path).create("app")
    steps = {"one.test": (CURL, "--http1.1", "ok 1.1"), "two.test": (CURL, "--http2", "ok 2"),
             "tcp://raw.test:443": (CURL, f"--cacert {ca.cert}", "ok 1.1"),
             "git-one.test": (GIT, "http.version=HTTP/1.1", "hello 1.1"),
             "git-two.test": (GIT, "http.version=HTTP/2", "hello 2"),
             "tcp://git-raw.test:443": (GIT, f"http.sslCAInfo={ca.cert}", "hello 1.1")}
    script, origins = ["unset GIT_SSL_CAINFO"], []
    for rule, (client, option, _) in steps.items():
        host = rule.removeprefix("tcp://").removesuffix(":443")
        origins.append(origin(host, repository) if client == GIT else origin(host))
        script.append(client.format(option, host))
    sandbox = run.start("\n".join(script), runtime, "--ro", ca.cert,
                        policy={**settings, "ask": list(steps)})
    for rule, server in zip(steps, origins):
        question, = wait_until(lambda: [one for one in person.questions() if rule in one["url"]],
                               f"a question about {rule}", BOOT_SECONDS)
        assert not server.requests and person.answer(question, "run")
    assert sandbox.wait(BOOT_SECONDS) == 0
    assert sandbox.stdout.splitlines() == [output for _, _, output in steps.values()]
    assert [event["answer"] for event in sandbox.audit.events(type="answer")] == ["run"] * 6


@pytest.mark.parametrize("flags, policy", [([], {"ask": ["tcp://db.test:5432"]}), (["--ask"], {})],
                         ids=["ask", "unlisted"])
def test_a_tunnel_waits_too(run, raw_origin, person, runtime, flags, policy):
    greeted = []
    raw_origin("db.test", lambda wire: greeted.append(wire.send(b"hello")), port=5432)
    client = python("import socket; print(socket.create_connection(('db.test', 5432)).recv(9))")
    sandbox = run.start(client, runtime, *flags, policy=policy)
    question = person.next_question()
    assert question["url"] == "tcp://db.test:5432" and not greeted
    assert person.answer(question, "once")
    assert (sandbox.wait(), sandbox.stdout) == (0, "b'hello'\n")


@pytest.mark.parametrize("text", ["# mine\nallow:  # why\n  # first\n  - a.test # kept\n",
                                  "# mine\nallow: [a.test] # kept\n", "# mine\r\n# kept\r\n"])
def test_always_adds_the_rule_to_the_policy_and_keeps_its_comments(run, origin, site, person, text):
    origin("new.test")
    path = site.write_policy(text)
    isolation.give_to_user(site.path)
    sandbox = run.start("curl -s https://new.test/a https://new.test/a", "--ask", "--policy", path)
    assert person.answer(person.next_question(), "always")
    assert (sandbox.wait(), sandbox.stdout) == (0, "okok")
    assert "# mine" in path.read_text() and "# kept" in path.read_text()
    assert run("curl -s https://new.test/a", "--policy", path).stdout == "ok"


def test_always_is_not_offered_for_a_policy_that_is_beneath_a_writable_path(run, site, person):
    path = site.write_policy({}, isolation.user_directory(site.path / "work") / "policy.yaml")
    isolation.give_to_user(path.parent)
    run.start("curl -s https://new.test/", "--ask", "--policy", path, "--rw", path.parent)
    assert person.next_question()["answers"] == ["once", "run", "no"]


def test_a_deny_and_the_guard_are_never_asked_about_and_silence_is_a_refusal(run):
    done = run("for host in denied.test new.test host.internal; do "
               "curl -s http://$host/; done", "--ask",
               policy={"deny": ["denied.test"], "gateway": {"approvals": {"timeout": "200ms"}}})
    assert "nobody answered in 0.2 seconds" in done.stdout
    assert [(event["url"], event["answer"]) for event in done.audit.events(type="answer")] == [
        ("http://new.test/", "timeout")]


@pytest.mark.parametrize("url, verdict, status", [
    ("https://api.test/a", "ask", 3), ("https://api.test/private", "deny", 1),
    ("https://other.test/", "allow", 0), ("https://10.0.0.1/", "deny", 1)])
def test_explain_knows_asks_and_named_policies_inherit_them(yett, site, url, verdict, status):
    path = site.write_policy({"ask": ["api.test", "10.0.0.1"], "deny": ["api.test/private"],
                              "policies": {"ci": {"allow": ["api.test", "other.test"]}}})
    done = yett("explain", "--policy", path, "--as", "ci", url)
    assert (done.stdout.split()[1], done.returncode) == (verdict, status)


def test_like_requests_are_merged_and_allow_and_deny_answer_them(run, origin, person):
    api = origin("api.test")
    sandbox = run.start("for n in 1 2 3; do curl -sf -d x https://api.test/a & done; wait; "
                        "curl -sf https://api.test/b", "--id", "box", policy={"ask": ["api.test"]})
    assert person.answer(person.next_question(count=3), "once")
    person.next_question(count=2)
    wait_until(lambda: len(api.requests) == 1)
    assert person.yett("allow", "box", "POST https://api.test/a").returncode == 0
    wait_until(lambda: [one for one in person.questions() if one["method"] == "GET"])
    person.yett("deny", "box", "api.test")
    assert (sandbox.wait(), sandbox.stdout, len(api.requests)) == (22, "okokok", 3)


@pytest.mark.parametrize("client", ["curl --http1.1 -d x https://api.test/",
                                    "curl --http2 https://api.test/",
                                    "bash -c 'exec cat </dev/tcp/api.test/7'"])
def test_a_client_that_hangs_up_cannot_be_approved(run, origin, person, client):
    api = origin("api.test")
    sandbox = run.start(f"{client} & read go; kill $!; sleep 60", stdin=subprocess.PIPE,
                        policy={"ask": ["api.test", "tcp://api.test:7"]})
    question = person.next_question()
    sandbox.process.stdin.close()
    assert sandbox.audit.wait(type="answer")["answer"] == "withdrawn"
    wait_until(lambda: not person.questions())
    assert not person.answer(question, "once") and not api.requests


def test_a_reload_or_a_stop_never_approves(run, origin, site, person):
    api = origin("api.test")
    path = site.write_policy({"ask": ["api.test"]})
    sandbox = run.start("curl -s https://api.test/a & curl -s https://api.test/b; wait",
                        "--id", "box", "--policy", path)
    wait_until(lambda: len(person.questions()) == 2)
    site.write_policy({"ask": ["api.test/b"]}, path)
    assert person.yett("reload", "box").returncode == 0
    wait_until(lambda: [one["url"] for one in person.questions()] == ["https://api.test/b"])
    assert person.yett("stop", "box").returncode == 0
    assert [event["answer"] for event in sandbox.audit.events(type="answer")] == ["denied",
                                                                                  "withdrawn"]
    assert not api.requests


def test_ten_thousand_questions_at_once_are_bounded_and_none_is_allowed(run, origin):
    api = origin("api.test", tls=False)
    done = run([need("h2load"), "-n10000", "-c100", "-m100",
                *(f"http://api.test/{number}" for number in range(100))],
               policy={"ask": ["http://api.test"], "gateway": {"approvals": {"timeout": "1s"}}})
    assert "0 2xx, 0 3xx, 10000 4xx" in done.stdout and not api.requests
    questions = done.audit.events(type="question")
    assert 0 < len(questions) == len(done.audit.events(type="answer")) < 400


def test_one_key_in_yett_watch_answers(run, origin, user):
    origin("new.test")
    sandbox = run.start("curl -s https://new.test/a", "--ask", policy={})
    terminal = user.terminal()
    terminal.expect("GET https://new.test/a", "allow once")
    time.sleep(0.7)  # A question that has just appeared takes no key.
    terminal.type("y")
    assert (sandbox.wait(), sandbox.stdout) == (0, "ok") and "yett watch" in sandbox.stderr


def test_a_fleet_answers_through_a_signed_webhook(serve, origin):
    key = b"0123456789abcdef01234567"
    replies = {"/yes": Reply(200, {"answer": "once", "by": "on call"}),
               "/no": Reply(200, {"answer": "no"}), "/broken": Reply(500, {"answer": "once"})}

    def decide(request):
        signed = "{webhook-id}.{webhook-timestamp}.".format_map(request.headers).encode()
        mac = base64.b64encode(hmac.digest(key, signed + request.body, "sha256")).decode()
        genuine = request.headers["webhook-signature"] == f"v1,{mac}"
        return replies[request.json()["url"].removeprefix("https://api.test") if genuine else "/no"]

    api = origin("api.test")
    origin("hook.test", decide)
    approvals = {"webhook": "https://hook.test/", "key": {"env": "KEY"}}
    policy = {"ask": ["api.test"], "gateway": {"approvals": approvals}}
    gateway = serve(policy, env={"KEY": "whsec_" + base64.b64encode(key).decode()})
    assert [gateway.get(f"https://api.test{path}").status for path in ("/yes", "/no")] == [200, 403]
    assert "500" in refused_after_webhook_fails(gateway, policy, "/broken")
    assert [request.path for request in api.requests] == ["/yes"]
    assert gateway.audit.wait(type="answer", answer="once")["by"] == "webhook: on call"
