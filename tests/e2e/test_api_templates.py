"""`yett api`: snapshots, forks, and the templates that callers build."""
import concurrent.futures
import json
import signal
import subprocess
import urllib.parse

import pytest

from harness import Reply, images, need, wait_until
from harness.api import SDK
from harness.registries import LOGIN, MockRegistry

KEYS = {"A": "e2b_" + "a" * 40, "B": "e2b_" + "b" * 40}
PROGRAMS = ("cat", "chmod", "chown", "cp", "gzip", "id", "mkdir", "rm", "sleep", "stat", "tar",
            "bash")
# With no cgroup, a limit on memory stops the launch.
NO_LIMITS = "{cpuCount: 0, memoryMB: 0}"


@pytest.fixture
def ids(tmp_path, cleanup):
    cleanup.enter_context(images.subordinate_ids(tmp_path))


@pytest.fixture
def registry(origin):
    mock = MockRegistry(origin)
    mock.add("latest", [images.system(*PROGRAMS), images.tar(
        images.file("etc/passwd", "root:x:0:0::/root:/bin/sh\n"),
        images.file("etc/group", "root:x:0:\n"), images.file("home/.wh.user"))],
        {"Env": ["PATH=/usr/bin", "FROM_IMAGE=yes"]})
    return mock


def request_build(service, name, key=None, **options):
    answer = service.call("POST", "/v3/templates", {"name": name, **options}, key)
    assert answer.status == 202, answer.body
    return f"/templates/{answer.json['templateID']}/builds/{answer.json['buildID']}"


def await_build(service, path, key=None):
    def finished():
        status = service.call("GET", f"{path}/status", key=key).json
        return status["status"] in ("ready", "error") and status
    return wait_until(finished, "the build's end")


def start_build(service, name, key=None, **order):
    path = request_build(service, name, key)
    answer = service.call("POST", f"/v2{path}", order, key)
    assert answer.status == 202, answer.body
    return path


def build(service, name, key=None, **order):
    return await_build(service, start_build(service, name, key, **order), key)


def run(*commands):
    return [{"type": "RUN", "args": [command]} for command in commands]


def stored(service):
    """The sets of files, and the images."""
    return [*service.directory.glob("contents/*"), *service.directory.parent.glob("images/names/*")]


@pytest.mark.parametrize("system", ["host", "image"])
def test_snapshots_and_forks(api, ids, registry, system):
    service = api({"allow": ["registry.test"]})
    if system == "image":
        assert build(service, "small", fromImage="registry.test/small")["status"] == "ready"
    box = service.create(templateID="small" if system == "image" else "base", timeout=100,
                         envVars={"GIVEN": "at first"}, metadata={"run": "1"},
                         network={"denyOut": ["0.0.0.0/0"]})
    path = f"/sandboxes/{box['sandboxID']}"
    end = service.call("GET", path).json["endAt"]
    service.node("""
        const source = await Sandbox.connect(process.env.BOX, {timeoutMs: 1000})
        const out = async (box, command) => (await box.commands.run(command)).stdout
        await source.files.write('note', 'one')
        const waiting = await source.commands.run('read line; echo $line',
                                                  {background: true, stdin: true})
        const [first, second] = await Promise.all(
            [source.createSnapshot({name: 'saved:v1'}), source.createSnapshot()])
        assert.deepEqual(first, {snapshotId: 'saved:v1', names: ['saved:v1']})
        await source.files.write('note', 'two')
        const forks = await source.fork({count: 2, timeoutMs: 60000})
        await source.commands.sendStdin(waiting.pid, 'still here\\n')
        assert.equal((await waiting.wait()).stdout, 'still here\\n')

        await forks[0].files.write('note', 'three')
        assert.equal(await out(forks[1], 'cat note; echo " $GIVEN"'), 'two at first\\n')
        assert.equal(await out(forks[1], 'echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID'),
                     `true ${forks[1].sandboxId} ${(await source.getInfo()).templateId}\\n`)
        assert.equal(await source.files.read('note'), 'two')
        const info = await forks[1].getInfo()
        assert.deepEqual([info.metadata, info.network.denyOut], [{run: '1'}, ['0.0.0.0/0']])
        await forks[0].pause({keepMemory: false})
        await assert.rejects(forks[0].fork(), /paused/)
        assert.equal(await out(await forks[0].connect(), 'cat note'), 'three')
        await Promise.all(forks.map(fork => fork.kill()))

        const pages = Sandbox.listSnapshots({limit: 1}), listed = []
        while (pages.hasNext) listed.push(...await pages.nextItems())
        assert.deepEqual(new Set(listed), new Set([first, second]))
        assert.deepEqual(await Sandbox.listSnapshots({name: 'saved'}).nextItems(), [first])
        assert.deepEqual(await forks[0].listSnapshots().nextItems(), [])
        assert.equal(await Sandbox.deleteSnapshot(second.snapshotId), true)
        assert.equal(await Sandbox.deleteSnapshot(second.snapshotId), false)
        """, env={"BOX": box["sandboxID"]})
    assert service.call("GET", path).json["endAt"] == end
    assert service.call("DELETE", path).status == 204

    service.restart()  # With no supervisor left, this is as after a reboot.
    untagged = service.call("POST", "/sandboxes", {"templateID": "saved"})
    assert untagged.status == 404 and b"no finished build has the tag default" in untagged.body
    box = service.create(templateID="saved:v1")
    assert service.call("DELETE", "/templates/saved:v1").status == 204
    service.call("DELETE", "/templates/small")
    wait_until(lambda: not stored(service), "the files to be removed")
    assert service.shell(box, 'cat note; echo " $GIVEN"') == "one at first\n"
    assert service.call("POST", "/sandboxes", {"templateID": "saved:v1"}).status == 404


def test_a_service_removes_the_images_that_a_killed_one_left(api, ids, registry):
    service = api({"allow": ["registry.test"]})
    assert build(service, "small", fromImage="registry.test/small")["status"] == "ready"
    wait_until(lambda: len(stored(service)) == 2, "the build's base to be removed")
    paused, killed = (service.create(templateID="small") for _ in range(2))
    service.shell(paused, "echo kept >note")
    for box in paused, killed:
        path = f"/sandboxes/{box['sandboxID']}/pause"
        assert service.call("POST", path, {"memory": False}).status == 204
    assert len(stored(service)) == 4

    # As when the service is killed between removing a record and removing its image.
    service.restart(meanwhile=(service.directory / f"sandboxes/{killed['sandboxID']}.json").unlink)
    assert len(stored(service)) == 3
    path = f"/sandboxes/{paused['sandboxID']}/connect"
    assert service.call("POST", path, {"timeout": 60}).status == 201
    assert service.shell(paused, "cat note") == "kept\n"
    assert service.shell(service.create(templateID="small"), "echo new") == "new\n"


def test_a_sandbox_with_a_lease_is_not_saved(api, origin):
    origin("vault.test", lambda request: Reply(200, {
        "lease_id": "db/creds/app/1", "lease_duration": 3600, "data": {"password": "leased-text"}}))
    service = api({"backends": {"vault": {"address": "https://vault.test"}}, "secrets": {"db": {
        "vault_lease": "db/creds/app", "key": "password", "hand_in": {"env": "PASSWORD"}}}},
        env={"VAULT_TOKEN": "dummy"})
    path = f"/sandboxes/{service.create()['sandboxID']}"
    for action in "snapshots", "fork":
        answer = service.call("POST", f"{path}/{action}", {})
        assert (answer.status, "was handed a lease" in answer.json["message"]) == (409, True)
    assert "was handed a lease" in build(service, "t", fromTemplate="base")["reason"]["message"]
    assert not stored(service)


def test_the_sdk_builds_a_template_from_an_image(api, ids, registry, site):
    (site.path / "app/lib").mkdir(parents=True)
    for name in "app/a.txt", "app/.hidden", "app/lib/b.txt", "app/c.log":
        (site.path / name).write_text(f"{name} " + ("x" * 400_000 if "c.log" in name else ""))
    service = api({"allow": ["registry.test"]}, tls=True)
    service.node("""
        const logs = [], options = {...%s, onBuildLogs: entry => logs.push(entry.message)}
        const from = () => Template({fileContextPath: process.cwd()})
        const built = await Template.build(from().fromImage('registry.test/small')
            .setEnvs({PATH: '/opt/bin:$PATH', ODD: '"$(id)" `id` \\\\$HOME ${FROM_IMAGE} $1'})
            .setWorkdir('/srv/new').setWorkdir('app')
            .copy('app', '.')
            .copy('app/*.txt', '/opt/texts/', {user: 'root', mode: 0o600, gzip: false})
            .copy('app/a.txt', '/opt/renamed')
            .runCmd('echo by $(id -un) in $PWD; id -un > who')
            .runCmd('id -un > /who', {user: 'root'})
            .setStartCmd('sleep 0.2; echo started >> /tmp/up; : > /tmp/ready; sleep 99',
                         waitForFile('/tmp/ready')),
            'app:v1', {...options, tags: ['default']})
        assert.deepEqual(built.tags, ['v1', 'default'])
        assert(logs.includes('by user in /srv/new/app'), logs.join('\\n'))
        const out = async (box, command) => (await box.commands.run(command)).stdout.split('\\n')
        const box = await Sandbox.create('app')
        assert.deepEqual(await out(box, `echo $PWD; echo "$ODD"; cat who /who /tmp/up
            cat .hidden lib/b.txt /opt/renamed; echo; stat -c '%%U %%s' c.log
            stat -c '%%U %%a %%n' /srv/new /opt/texts/*`), [
            '/srv/new/app', '"$(id)" `id` $HOME yes $1', 'user', 'root', 'started',
            'app/.hidden app/lib/b.txt app/a.txt ', 'user 400010', 'user 755 /srv/new',
            'root 600 /opt/texts/a.txt', ''])

        await Template.build(from().fromTemplate('app:v1').setUser('root')
            .runCmd('echo $PATH > path; echo other:x:7:7::/:/bin/sh >> /etc/passwd')
            .setUser('other'), 'child', options)
        assert.deepEqual(
            await out(await Sandbox.create('child'),
                      'id -un; cat path /etc/sudoers.d/user; stat -c %%U:%%G /home/user'),
            ['other', '/opt/bin:/usr/bin', 'user ALL=(ALL:ALL) NOPASSWD: ALL', 'user:user', ''])

        await assert.rejects(Template.build(from().fromTemplate('app').runCmd('exit 3'), 'app',
                                            options), /'RUN exit 3' failed with exit status 3/)
        await assert.rejects(Template.build(from().fromTemplate('app').setStartCmd(
            'exit 4', 'false'), 'app', options), /start command' failed with exit status 4/)
        assert.equal((await Template.assignTags('app:v1', 'stable')).buildId, built.buildId)
        await Template.removeTags('app', 'v1')
        assert.deepEqual((await Template.getTags(built.templateId)).map(t => [t.tag, t.buildId]),
                         [['default', built.buildId], ['stable', built.buildId]])
        assert.deepEqual([await Template.exists('app'), await Template.exists('no')], [true, false])
        assert.equal((await Sandbox.list().nextItems()).length, 2)
        """ % NO_LIMITS)


def test_a_ready_command_needs_no_ss_and_logs_its_first_attempt(api):
    service = api()
    service.node("""
        const logs = [], options = {...%s, onBuildLogs: entry => logs.push(entry.message)}
        const from = () => Template().fromTemplate('base')
        await Template.build(from().setEnvs({PATH: '/nowhere'}).setStartCmd(
            '/bin/sleep 1; exec /usr/bin/python3 -m http.server 8000', waitForPort(8000)),
            'web', options)
        const web = await Sandbox.create('web')
        await web.commands.run(': </dev/tcp/127.0.0.1/8000')

        await Template.build(from().setReadyCmd(
            'echo >>tries; [ $(wc -l <tries) = 3 ] || absent-program'), 'late', options)
        assert.equal(logs.filter(line => /absent-program.*not found/.test(line)).length, 1)
        """ % NO_LIMITS)


def test_the_command_line_builds_lists_and_deletes(api, registry, site):
    (site.path / "Dockerfile").write_text("FROM registry.test/small\nRUN echo made > /made\n")
    service = api({"allow": ["registry.test"]}, root=True)

    def e2b(*words):
        done = subprocess.run([need("node"), need(str(SDK / "node_modules/.bin/e2b")), "template",
                               *words], env=service.sdk_environment({"NO_UPDATE_NOTIFIER": 1}),
                              cwd=site.path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    e2b("create", "made", "--cpu-count", "1", "--memory-mb", "512")
    listed = {row["templateID"]: row for row in json.loads(e2b("list", "--format", "json"))}
    assert (listed["made"]["memoryMB"], listed["made"]["buildStatus"]) == (512, "ready")
    box = service.create(templateID="made")
    assert service.shell(box, "cat /made") == "made\n"
    assert service.call("GET", f"/sandboxes/{box['sandboxID']}").json["memoryMB"] == 512
    e2b("delete", "--yes", "made")
    assert service.call("GET", "/templates/made").status == 404


def test_steps_run_behind_the_gateway_under_the_keys_policy(api, origin):
    allowed, other = origin("allowed.test"), origin("other.test")
    service = api({"policies": {"a": {"allow": ["allowed.test"]}, "b": {"allow": ["other.test"]}},
                   "api": {"keys": [{"key": {"env": "A"}, "policy": "a"}]}},
                  env=KEYS, key=KEYS["A"])
    status = build(service, "t", fromTemplate="base", steps=run(
        "curl -fs https://allowed.test/", "curl -fs https://other.test/"))
    assert (status["status"], status["reason"]["step"]) == ("error", "2")
    assert (len(allowed.requests), len(other.requests)) == (1, 0)
    status = build(service, "t", fromTemplate="base", readyCmd="false",
                   startCmd="curl -fs https://allowed.test/")
    assert (status["reason"]["step"], len(allowed.requests)) == ("finalize", 1)


def test_a_pull_passes_the_policy_and_the_guard(api, ids, registry, origin):
    elsewhere = origin("elsewhere.test")
    local = origin("local.test", address="127.0.0.3")
    service = api({"allow": ["registry.test", "local.test"],
                   "gateway": {"upstream": {"hosts": {"local.test": "127.0.0.3"}}}})

    def refusal(image="registry.test/small"):
        status = build(service, "t", fromImage=image)
        assert status["reason"]["step"] == "base"
        return status["reason"]["message"]

    assert "allow 'GET https://elsewhere.test/**'" in refusal("elsewhere.test/small")
    assert "loopback" in refusal("local.test/small")
    for host, reason in ("elsewhere.test", "policy refuses"), ("local.test", "loopback"):
        for reply in (Reply(307, headers={"Location": f"https://{host}/blob"}),
                      Reply(401, headers={"WWW-Authenticate": f'Bearer realm="https://{host}/t"'})):
            registry.intercept = lambda request: reply
            assert reason in refusal()
    assert not elsewhere.requests and not local.requests

    registry.intercept = lambda request: None
    policy = service.policy_path.read_text()
    service.policy_path.write_text(policy.replace("allow:", "deny:"))
    service.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reload" in service.stderr, "the reload")
    assert "policy refuses" in refusal()
    wait_until(lambda: not stored(service), "the files to be removed")


def test_a_pull_has_only_the_callers_login(api, ids, registry, site):
    (site.path / "docker").mkdir()
    (site.path / "docker/config.json").write_text(
        json.dumps({"auths": {"registry.test": {"auth": LOGIN}}}))
    registry.intercept = lambda request: (
        None if "authorization" in request.headers
        else Reply(401, headers={"WWW-Authenticate": 'Basic realm="r"'}))
    service = api(None, "--secret", "TOKEN@registry.test",
                  env={"DOCKER_CONFIG": site.path / "docker", "TOKEN": "the-operators-token"})
    assert build(service, "t", fromImage="registry.test/small")["status"] == "error"
    assert registry.origin.requests
    assert not any("authorization" in request.headers for request in registry.origin.requests)
    login = {"type": "registry", "username": "me", "password": "${TOKEN}"}
    assert build(service, "t", fromImage="registry.test/small",
                 fromImageRegistry=login)["status"] == "ready"
    assert registry.origin.requests[-1].headers["authorization"] == "Basic bWU6JHtUT0tFTn0="
    assert not any(b"{TOKEN}" in path.read_bytes() for path in service.directory.rglob("*.json"))


def test_two_keys_share_nothing_and_each_has_a_quota(api):
    service = api({"api": {"keys": [
        {"name": "a", "key": {"env": "A"}, "templates": 2, "sandboxes": 2},
        {"name": "b", "key": {"env": "B"}}]}}, env=KEYS, key=KEYS["A"])
    box = f"/sandboxes/{service.create()['sandboxID']}"
    assert service.call("POST", f"{box}/snapshots", {"name": "saved"}).status == 201
    path = request_build(service, "mine")
    link = urllib.parse.urlsplit(service.call("GET", "/templates/mine/files/abc").json["url"])
    upload = f"{link.path}?{link.query}"
    for forged in link.path, upload.replace("owner=a", "owner=b"), upload.replace("/abc", "/abd"):
        assert service.send("PUT", forged, b"x").status == 401
    assert service.send("PUT", upload, images.tar(images.file("a"))).status == 200
    assert service.call("GET", "/templates/mine/files/abc").json["present"]

    own = request_build(service, "own", KEYS["B"])
    routes = [("POST", f"{box}/snapshots", {}), ("POST", f"{box}/fork", {}),
              ("GET", f"{path}/status", None), ("GET", f"{path}/logs", None),
              ("GET", f"{path}/status".replace("mine", "own"), None),
              ("POST", f"/v2{path}", {"fromTemplate": "base"})]
    for name in "mine", "saved", "saved:default", "a/saved":
        target = f"/templates/{urllib.parse.quote(name, safe='')}"
        routes += [("GET", target, None), ("DELETE", target, None), ("PATCH", target, {}),
                   ("PATCH", f"/v2{target}", {}), ("GET", f"{target}/tags", None),
                   ("GET", f"{target}/files/abc", None),
                   ("GET", target.replace("/templates", "/templates/aliases"), None),
                   ("POST", "/templates/tags", {"target": name, "tags": ["x"]}),
                   ("DELETE", "/templates/tags", {"name": name, "tags": ["default"]}),
                   ("POST", "/sandboxes", {"templateID": name}),
                   ("POST", f"/v2{own}", {"fromTemplate": name})]
    for method, target, body in routes:
        assert service.call(method, target, body, KEYS["B"]).status == 404, (method, target)
    assert service.call("GET", "/snapshots", key=KEYS["B"]).json == []
    for target in "/templates", "/v2/templates":
        assert {row["templateID"] for row in service.call("GET", target, key=KEYS["B"]).json} == {
            "base", "code-interpreter-v1", "own"}
    assert not service.call("GET", "/templates/own/files/abc", key=KEYS["B"]).json["present"]
    copy = [{"type": "COPY", "args": ["a", "a"], "filesHash": "abc"}]
    assert service.call("POST", f"/v2{own}", {"fromTemplate": "base", "steps": copy},
                        KEYS["B"]).status == 400
    request_build(service, "saved", KEYS["B"])
    assert service.call("DELETE", "/templates/saved", key=KEYS["B"]).status == 204
    assert len(service.call("GET", "/snapshots").json) == 1

    assert service.call("POST", f"{box}/snapshots", {}).status == 429
    assert service.call("POST", "/v3/templates", {"name": "third"}).status == 429
    forks = service.call("POST", f"{box}/fork", {"count": 2}).json
    assert sorted(fork.get("error", {}).get("code", 0) for fork in forks) == [0, 429]
    assert service.call("DELETE", "/templates/mine").status == 204
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        made = pool.map(lambda _: service.call("POST", f"{box}/snapshots", {}).status, range(3))
    assert sorted(made) == [201, 429, 429]


def test_what_cannot_be_honoured_is_refused(api):
    service = api({"templates": {"base": {}, "tight": {"memory": "256MiB"}}})
    path = request_build(service, "t", memoryMB=512)
    start, base, image = f"/v2{path}", {"fromTemplate": "base"}, {"fromImage": "registry.test/a"}
    link = urllib.parse.urlsplit(service.call("GET", "/templates/t/files/abc").json["url"])
    for method, target, body, status, words in [
        ("POST", "/v3/templates", {"name": "../t"}, 400, "'/'"),
        ("POST", "/v3/templates", {"name": "${HOME}"}, 400, "letters"),
        ("POST", "/v3/templates", {"name": "t", "tags": ["a b"]}, 400, "letters"),
        ("POST", "/v3/templates", {"name": "t", "tags": [*map(str, range(101))]}, 400, "100 tags"),
        ("POST", "/v3/templates", {"name": "base"}, 409, "service's own"),
        ("POST", "/v2/templates", {"alias": "t", "teamID": "x"}, 400, "teamID"),
        ("POST", "/templates", {"dockerfile": "FROM a"}, 501, "Template.build"),
        ("PATCH", "/v2/templates/t", {"public": True}, 501, "share no templates"),
        ("DELETE", "/templates/base", None, 403, "the policy's"),
        ("GET", "/templates/t/files/..%2Fkey", None, 400, "hex digits"),
        ("POST", start, {}, 400, "one of"),
        ("POST", start, base | image, 400, "one of"),
        ("POST", start, {"fromImage": "/etc/passwd"}, 400, "fromImage"),
        ("POST", start, {"fromTemplate": "tight"}, 400, "more than 256"),
        ("POST", start, image | {"fromImageRegistry": {"type": "aws"}}, 501, "ECR"),
        ("POST", start, base | {"steps": run("true") * 501}, 400, "500 steps"),
        ("POST", start, base | {"steps": [{"type": "EXPOSE"}]}, 400, "step 1: its type"),
        ("POST", start, base | {"steps": [{"type": "ENV", "args": ["A", "1", "B"]}]}, 400, "pairs"),
        ("POST", start, base | {"steps": [
            {"type": "COPY", "args": ["a", "b"], "filesHash": "../../key"}]}, 400, "hex digits"),
        ("POST", f"/sandboxes/{service.create()['sandboxID']}/fork", {"count": 101}, 400, "100"),
    ]:
        answer = service.call(method, target, body)
        assert (answer.status, words in answer.json["message"]) == (status, True), answer.body
    assert service.send("PUT", f"{link.path}?{link.query}", b"",
                        {"Content-Length": str(5 << 30)}).status == 413


def test_a_build_that_is_cut_short_fails_and_leaves_nothing(api):
    service = api()

    def waiting_build():
        path = start_build(service, "t", fromTemplate="base", steps=run("echo begun; sleep 99"))
        wait_until(lambda: "begun" in service.call("GET", f"{path}/status").json["logs"])
        return path

    path = waiting_build()
    [box] = service.call("GET", "/sandboxes").json
    assert service.call("DELETE", f"/sandboxes/{box['sandboxID']}").status == 204
    assert "was lost" in await_build(service, path)["reason"]["message"]
    # What a process leaves if it is killed while it writes a file.
    drafts = [service.directory / folder / "x.json~draft~abcdef"
              for folder in ("build-logs", "templates")]
    for number in signal.SIGKILL, signal.SIGTERM:
        path = waiting_build()
        service.restart(number, meanwhile=lambda: [draft.touch() for draft in drafts])
        assert not any(draft.exists() for draft in drafts)
        assert "during the build" in await_build(service, path)["reason"]["message"]
    status = build(service, "t", fromTemplate="base", steps=run("seq 20000"))
    assert status["status"] == "ready"
    [warning] = service.call(
        "GET", f"/templates/t/builds/{status['buildID']}/logs?level=warn").json["logs"]
    assert "log is full" in warning["message"]
    waiting_build()
    assert service.call("DELETE", "/templates/t").status == 204
    wait_until(lambda: not service.supervisors() and not stored(service), "the builds to end")
    wait_until(lambda: not list(service.directory.glob("build-logs/*")), "the logs to go")
