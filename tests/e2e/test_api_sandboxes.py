"""`yett api`: creating, listing, timing out, pausing and killing sandboxes."""
import os
import signal

import pytest

from harness import need, wait_until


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
    assert service.call("POST", f"{path}/pause", {"memory": False}).status == 204
    assert service.call("DELETE", path).status == 204
    assert not [*service.directory.glob("sandboxes/*"), *service.directory.glob("saved/*")]
