"""`yett api`: creating, listing, timing out, pausing and killing sandboxes."""
import pytest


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
