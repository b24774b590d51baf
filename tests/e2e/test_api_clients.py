"""`yett api` with E2B's command line, and with the example agent."""
import json
import subprocess

from harness import REPOSITORY, Reply, need
from harness.api import SDK


def node(service, *arguments, env=None):
    done = subprocess.run([need("node"), *arguments], env=service.sdk_environment(env), text=True,
                          capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_command_line_lists_and_kills(api):
    service = api()
    cli = need(str(SDK / "node_modules/@e2b/cli/dist/index.js"))
    box = service.create()["sandboxID"]
    assert box in node(service, cli, "sandbox", "list")
    service.audit.wait(type="lifecycle", event="claim")
    assert "claim" in node(service, cli, "sandbox", "logs", box)
    node(service, cli, "sandbox", "kill", box)
    assert service.call("GET", "/sandboxes").json == []


def test_the_example_agent(api, origin, site):
    def model(request):
        last = json.loads(request.body)["messages"][-1]["content"]
        if isinstance(last, str):
            return Reply(200, {"content": [{"type": "tool_use", "id": "1",
                                            "input": {"command": "echo $((6 * 7)); false"}}]})
        return Reply(200, {"content": [{"type": "text", "text": last[0]["content"]}]})
    origin("model.test", model, tls=False, port=80)
    service = api()
    said = node(service, REPOSITORY / "examples/api-agent.cjs", "a-model", "a task", env={
        "ANTHROPIC_BASE_URL": f"http://{site.address('model.test')}", "ANTHROPIC_API_KEY": "dummy"})
    assert said.endswith("42\n(exit status 1)\n")
    assert service.call("GET", "/sandboxes").json == []


def test_a_command_that_a_pause_cuts_does_not_resume_the_sandbox(api):
    api().node("""
        const box = await Sandbox.create({lifecycle: {onTimeout: 'pause', autoResume: true}})
        const command = await box.commands.run('sleep 600', {background: true, timeoutMs: 0})
        await box.setTimeout(1000)
        await assert.rejects(command.wait())
        assert.equal((await box.getInfo()).state, 'paused')
        assert.equal((await box.commands.run('echo awake')).stdout, 'awake\\n')""")
