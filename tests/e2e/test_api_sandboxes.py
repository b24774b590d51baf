"""`yett api`: creating, listing, timing out, pausing and killing sandboxes."""
import fcntl
import os
import signal

import pytest

from harness import images, need, need_root, wait_until
from harness.sandboxes import read_text


@pytest.mark.parametrize("tls", [False, True])
def test_sdk_creates_and_kills(api, tls):
    service = api({"templates": {"base": {"pool": int(tls)}}}, tls=tls)
    service.node("""
        const sandbox = await Sandbox.create({metadata: {a: 'b c&d'}})
        assert.equal(await sandbox.isRunning(), true)
        const listed = await Sandbox.list({query: {metadata: {a: 'b c&d'}}}).nextItems()
        assert.deepEqual(listed.map(one => one.sandboxId), [sandbox.sandboxId])
        await sandbox.pause()
        assert.equal(await sandbox.isRunning(), false)
        await Sandbox.connect(sandbox.sandboxId)
        assert.equal((await sandbox.getInfo()).state, 'running')
        assert.equal(await Sandbox.kill(sandbox.sandboxId), true)
        assert.equal(await sandbox.isRunning(), false)
        assert.equal(await Sandbox.kill(sandbox.sandboxId), false)""")


@pytest.mark.parametrize("runtime, root", [("native", False), ("native", True), ("gvisor", True)])
def test_paused_files_outlive_every_process(api, runtime, root):
    if runtime == "gvisor":
        need("runsc")
    service = api({"sandbox": {"runtime": runtime}}, root=root)
    box = service.create(envVars={"COLOUR": "red"})
    describe = "whoami; pwd; echo $COLOUR; cat d/f; readlink l; stat -c '%a %U %s' d/f /tmp/holes"
    service.shell(box, "mkdir d; echo kept >d/f; chmod 751 d/f; ln -s d/f l; "
                       "truncate -s 1T /tmp/holes; rm .profile")
    before = service.shell(box, describe)
    assert before == f"user\n/home/user\nred\nkept\nd/f\n751 user 5\n644 user {1 << 40}\n"
    if root:
        service.shell(box, "echo mine >/root/f; chmod 600 /root/f", user="root")
    path = f"/sandboxes/{box['sandboxID']}"
    assert service.call("POST", f"{path}/pause").status == 204

    def reboot():
        os.kill(service.supervisors()[box["sandboxID"]]["pid"], signal.SIGKILL)
        wait_until(lambda: not service.supervisors())
    service.restart(meanwhile=reboot)
    assert service.call("GET", path).json["state"] == "paused"
    resumed = service.call("POST", f"{path}/connect", {"timeout": 60})
    assert (resumed.status, resumed.json) == (201, box)
    assert service.shell(box, describe) == before
    if root:
        assert service.shell(box, "stat -c '%U %a' /root/f") == "root 600\n"
    service.shell(box, "touch /dev/shm/memory")
    assert service.call("POST", f"{path}/pause").status == 204
    assert service.call("POST", f"/v2{path}/connect", {"memory": False}).status == 201
    assert service.shell(box, "ls /dev/shm; cat d/f") == "kept\n"
    assert service.call("POST", f"{path}/pause", {"memory": False}).status == 204
    assert service.call("DELETE", path).status == 204
    assert not [*service.directory.glob("sandboxes/*"), *service.directory.glob("saved/*")]


def test_a_new_service_waits_for_a_supervisor_that_is_ending(api, spawn):
    service = api()
    name = service.create()["sandboxID"]
    state, = service.directory.parent.glob(f"sandboxes/{name}@*/state")
    lines = state.read_bytes()
    assert service.call("POST", f"/sandboxes/{name}/pause", {"memory": False}).status == 204
    wait_until(lambda: not state.parent.exists())

    def linger():
        """Such a supervisor has closed its socket, and still holds its entry's lock."""
        state.parent.mkdir()
        state.write_bytes(lines)
        with state.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            spawn(["sleep", "1"], stdin=held)
    service.restart(meanwhile=linger)
    assert not service.supervisors() and "cannot take over" not in service.stderr
    assert service.call("POST", f"/sandboxes/{name}/connect", {"timeout": 60}).status == 201


def state_of(service, box):
    return service.call("GET", f"/sandboxes/{box['sandboxID']}").json.get("state")


def test_sandboxes_and_their_timeouts_outlive_the_service(api):
    service = api()
    lasting, doomed, sleepy = service.create(), service.create(), service.create(
        autoPause=True, autoResume={"enabled": True})
    service.shell(lasting, "sleep 600 >/dev/null 2>&1 & echo $! >pid")
    for box in doomed, sleepy:
        path = f"/sandboxes/{box['sandboxID']}/timeout"
        assert service.call("POST", path, {"timeout": 2}).status == 204
    expected = {lasting["sandboxID"]: "running", sleepy["sandboxID"]: "paused"}
    service.restart(meanwhile=lambda: wait_until(lambda: expected == {
        name: entry["state"] for name, entry in service.supervisors().items()}))
    assert [state_of(service, box) for box in (lasting, doomed, sleepy)] == [
        "running", None, "paused"]
    service.shell(lasting, "kill -0 $(cat pid)")
    assert service.inside(doomed, "GET", "/health").status == 502
    assert service.inside(sleepy, "GET", "/health").status == 204
    assert state_of(service, sleepy) == "running"
    path = f"/sandboxes/{lasting['sandboxID']}/metrics"
    sample = wait_until(lambda: service.call("GET", path).json)[-1]
    assert 0 < sample["memUsed"] < sample["memTotal"] and 0 < sample["diskUsed"]


def test_a_pooled_sandbox_has_no_identity_and_is_used_once(api, origin):
    server = origin("a.test")
    start = f"env >env; {need('curl')} -s -m 0.3 https://a.test; touch done"
    service = api({"templates": {"base": {"pool": 1, "start": ["sh", "-c", start],
                                          "ready": ["test", "-e", "done"]}}},
                  "--secret", "TOKEN@a.test", env={"TOKEN": "a-real-secret"})
    used = set()
    for _ in range(2):
        pooled, = service.await_pool(1)
        assert service.call("GET", f"/sandboxes/{pooled}").status == 404
        box = service.create()
        assert service.shell(box, "grep -c TOKEN= env || env | grep -c TOKEN=") == "0\n1\n"
        assert box["sandboxID"] == pooled and pooled not in used
        used.add(pooled)
    assert not server.requests
    stale, = service.await_pool(1)
    service.send_signal(signal.SIGHUP)
    wait_until(lambda: stale not in service.await_pool(1))


def test_lists_have_filters_and_pages(api):
    service = api()
    ids = [service.create(metadata={"odd": str(i % 2)})["sandboxID"] for i in range(4)]
    assert service.call("POST", f"/sandboxes/{ids[0]}/pause").status == 204
    assert service.call("POST", f"/sandboxes/{ids[0]}/pause").status == 409

    def listed(target):
        answer = service.call("GET", target)
        more = answer.headers["X-Next-Token"]
        rest = listed(f"{target.split('&next')[0]}&nextToken={more}") if more else []
        return [box["sandboxID"] for box in answer.json] + rest
    assert listed("/v2/sandboxes?limit=3") == ids[::-1]
    assert listed("/v2/sandboxes?limit=1&order=asc") == ids
    assert listed("/v2/sandboxes?state=paused") == ids[:1]
    assert listed("/v2/sandboxes?metadata=odd%3D0&state=running,paused") == [ids[2], ids[0]]
    assert listed("/v2/sandboxes?template=other") == []
    assert service.call("GET", "/v2/sandboxes?template=base:default").status == 400
    assert listed("/sandboxes") == ids[:0:-1]


def test_an_image_gets_the_user_and_keeps_its_files_over_a_pause(api, yett, tmp_path):
    need_root()
    data = {"XDG_DATA_HOME": tmp_path / "data"}
    accounts = images.tar(images.file("etc/passwd", "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::"
                                      "/home/node:/bin/sh"), images.file("home/.wh.user"),
                          images.file("etc/group", "root:x:0:\nnode:x:1000:\n"))
    images.store(yett, tmp_path, "127.0.0.1:1/small", [images.system("id", "cat"), accounts],
                 unprivileged=False, env=data)
    service = api({"templates": {"base": {"image": "127.0.0.1:1/small", "pool": 1}}}, root=True,
                  env=data)
    service.await_pool(1)
    box = service.create()
    path = f"/sandboxes/{box['sandboxID']}"
    assert service.shell(box, "id -u; id -un; pwd; echo 0 >f") == "1001\nuser\n/home/user\n"
    for number in "1", "2":
        service.shell(box, f"echo {number} >>/etc/log", user="root")
        assert service.call("POST", f"{path}/pause", {"memory": False}).status == 204
        assert service.call("POST", f"{path}/connect", {"timeout": 60}).status == 201
    assert service.shell(box, "id -u; echo >>f; cat f /etc/log") == "1001\n0\n\n1\n2\n"

    def is_stored():
        return any(box["sandboxID"] in read_text(path)
                   for path in data["XDG_DATA_HOME"].glob("yett/images/*/*"))
    assert is_stored()
    assert service.call("DELETE", path).status == 204
    wait_until(lambda: not is_stored(), "the paused image to be removed")


def test_a_supervisor_that_runs_late_still_restores_the_files(api, spawn):
    """The guest's first answer then comes before the init's earlier messages have been read."""
    service = api(root=True)
    box = service.create()
    path = f"/sandboxes/{box['sandboxID']}"
    assert service.call("POST", f"{path}/pause", {"memory": False}).status == 204
    calls = "epoll_wait,epoll_pwait,epoll_pwait2"
    tracer = spawn([need("strace"), "-f", "-b", "execve", "-o", "/dev/null", "-e", f"trace={calls}",
                    "-e", f"inject={calls}:delay_enter=200000:when=2+", "-p", service.pid])
    wait_until(lambda: "attached" in tracer.stderr, "the tracer")
    answer = service.call("POST", f"{path}/connect", {"timeout": 100})
    tracer.stop()
    assert answer.status == 201, answer.body


def test_an_idle_sandbox_reports_its_guests_memory(api):
    service = api()
    path = f"/sandboxes/{service.create()['sandboxID']}/metrics"
    assert wait_until(lambda: service.call("GET", path).json)[0]["memUsed"] > 0
