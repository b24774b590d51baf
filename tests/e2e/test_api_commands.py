"""`yett api`: commands and terminals inside a sandbox."""
import re
import subprocess

import pytest

from harness import images, need, need_root, wait_until
from harness.api import SDK
from harness.envd import Envd, collect, encoded
from harness.image_runs import runtime_fixture
from harness.process import PATIENCE

runtime_flags = runtime_fixture()


def test_each_start_has_a_boot_id_of_its_own(api, runtime_flags):
    service = api({"sandbox": {"runtime": "gvisor" if runtime_flags else "native"}})
    first, second = service.node("""
        const read = async box =>
            (await box.commands.run('cat /proc/sys/kernel/random/boot_id')).stdout
        return [await read(await Sandbox.create()), await read(await Sandbox.create())]""")
    assert len(first) == len(second) == 37 and first != second


@pytest.mark.parametrize("runtime, tls", [("native", False), ("native", True), ("gvisor", True)])
def test_sdk_runs_commands_and_terminals(api, runtime, tls):
    if runtime == "gvisor":
        need("runsc")
    api({"sandbox": {"runtime": runtime}}, tls=tls, root=True).node(r"""
        const {commands, pty} = await Sandbox.create({envs: {A: 'a', B: 'a'}})
        const out = async (...given) => (await commands.run(...given)).stdout
        assert.equal(await out('echo $A$B; whoami; pwd', {envs: {B: 'b'}}),
                     'ab\nuser\n/home/user\n')
        assert.equal(await out('whoami; pwd', {user: 'root', cwd: '/tmp'}), 'root\n/tmp\n')
        assert.equal((await out('head -c 3000000 /dev/zero')).length, 3000000)
        await assert.rejects(out('echo no >&2; exit 3'), {exitCode: 3, stderr: 'no\n'})
        await assert.rejects(out('true', {user: 'absent'}), /no user 'absent'/)
        await assert.rejects(out('true', {cwd: '/absent'}), /cannot enter \/absent/)
        await assert.rejects(out('sleep 100', {timeoutMs: 300}), TimeoutError)

        const count = await commands.run('wc -c', {background: true, stdin: true, envs: {C: 'c'}})
        assert.deepEqual((await commands.list()).find(one => one.pid == count.pid), {
            pid: count.pid, cmd: '/bin/bash', args: ['-l', '-c', 'wc -c'], envs: {C: 'c'}})
        await count.disconnect()
        const again = await commands.connect(count.pid)
        await commands.sendStdin(count.pid, 'x'.repeat(1000000))
        await commands.closeStdin(count.pid)
        assert.equal((await again.wait()).stdout, '1000000\n')

        const sleep = await commands.run('sleep 100 | cat', {background: true})
        await assert.rejects(commands.sendStdin(sleep.pid, 'x'), /stdin: true/)
        assert.equal(await sleep.kill(), true)
        await assert.rejects(sleep.wait(), {exitCode: -1, error: 'signal: killed'})
        assert.equal(await sleep.kill(), false)

        let screen = '', onPrompt
        const prompted = new Promise(resolve => { onPrompt = resolve })
        const terminal = await pty.create({cols: 80, rows: 24, onData: data => {
            screen += Buffer.from(data)
            if (screen.includes('$ ')) onPrompt() }})
        // Before its prompt, bash reads the size and writes it back, which could undo a resize.
        await prompted
        await pty.resize(terminal.pid, {cols: 101, rows: 33})
        await pty.sendInput(terminal.pid, Buffer.from('stty size; exit 4\n'))
        await assert.rejects(terminal.wait(), {exitCode: 4})
        assert.match(screen, /33 101/)""")


@pytest.mark.parametrize("tls", [False, True])
def test_e2b_command_line(api, tls):
    service = api(tls=tls)
    name = service.create()["sandboxID"]

    def e2b(*arguments, **options):
        return subprocess.run(
            [need("node"), need(str(SDK / "node_modules/.bin/e2b")), "sandbox", *arguments],
            env=service.sdk_environment({"NO_UPDATE_NOTIFIER": 1}), capture_output=True, text=True,
            timeout=4 * PATIENCE, **options)
    done = e2b("exec", name, "tr a-z A-Z; exit 3", input="piped\n")
    assert (done.stdout, done.returncode) == ("PIPED\n", 3), done.stderr
    assert e2b("kill", name).returncode == 0
    assert service.call("GET", f"/sandboxes/{name}").status == 404


def test_processes_are_adopted_after_a_restart(api):
    service = api()
    envd = Envd(service)
    cat, first = envd.start("cat; exit 7", tag="cat")
    shell, second = envd.start("read line; stty size", pty={"size": {"cols": 9, "rows": 8}})
    ended, third = envd.start("while [ ! -e go ]; do sleep 0.05; done")
    service.restart(meanwhile=lambda: service.shell(
        envd.box, f"touch go; while kill -0 {ended} 2>&-; do sleep 0.05; done"))

    listed = envd.call("Process/List")["processes"]
    assert {(one["pid"], one.get("tag")) for one in listed} == {(cat, "cat"), (shell, None)}
    assert listed[0]["config"] == {"cmd": "/bin/sh", "args": ["-c", "cat; exit 7"]}
    streams = [envd.stream("Process/Connect", {"process": which})
               for which in ({"tag": "cat"}, {"pid": cat}, {"pid": shell})]
    assert [next(stream)["event"]["start"]["pid"] for stream in streams] == [cat, cat, shell]
    assert list(envd.stream(
        "Process/StreamInput", {"start": {"process": {"pid": cat}}}, {"keepalive": {}},
        *({"data": {"input": {"stdin": encoded(part)}}} for part in (b"a" * 200000, b"b")))) == [
            {}, {}]
    assert envd.call("Process/CloseStdin", {"process": {"pid": cat}}) == {}
    for stream in streams[:2]:
        output, end = collect(stream)
        assert (output, end["exitCode"]) == (b"a" * 200000 + b"b", 7)
    envd.call("Process/SendInput", {"process": {"pid": shell}, "input": {"pty": encoded(b"\n")}})
    assert collect(streams[2])[0] == b"\r\n8 9\r\n"


def test_a_timeout_kills_the_command_and_silence_is_filled(api):
    envd = Envd(api())
    pings = {"Keepalive-Ping-Interval": "1"}
    # On a busy machine the time may be up before the first ping, or even before the start.
    *events, last = envd.stream("Process/Start", {"process": {"cmd": "sleep", "args": ["100"]}},
                                headers={"Connect-Timeout-Ms": "1500", **pings})
    assert [[*event["event"]] for event in events] == [["start"], ["keepalive"]][:len(events)]
    assert last["error"]["code"] == "deadline_exceeded"
    wait_until(lambda: not envd.call("Process/List")["processes"], "the command to end")

    # Without the header, the first ping would come after this command's end.
    pid, stream = envd.start("sleep 40", pings)
    assert next(stream) == {"event": {"keepalive": {}}}
    envd.call("Process/SendSignal", {"process": {"pid": pid}, "signal": "SIGNAL_SIGTERM"})
    assert collect(stream)[1]["status"] == "signal: terminated"


def test_a_client_that_does_not_read_holds_the_command_until_it_leaves(api):
    envd = Envd(api())
    _, stream = envd.start("head -c 200000000 /dev/zero; touch done")
    assert envd.run("sleep 0.5; ls") == ""
    stream.close()
    wait_until(lambda: envd.run("ls") == "done\n", "the output to be dropped")


def test_bad_calls_are_refused_by_name(api):
    envd = Envd(api())
    for message, code, words in [
            ({}, "invalid_argument", "process"),
            ({"process": {"cmd": "/absent"}}, "invalid_argument", "cannot run /absent"),
            ({"process": {"cmd": "true", "args": [1]}}, "invalid_argument", "args"),
            ({"process": {"cmd": "true", "envs": {"A=": ""}}}, "invalid_argument", "A="),
            ({"process": {"cmd": "true"}, "nice": 1}, "invalid_argument", "nice"),
            ({"process": {"cmd": "true"}, "pty": {"size": {"rows": 1 << 16}}}, "invalid_argument",
             "rows"),
            ({"process": {"cmd": "true", "args": ["x" * (9 << 20)]}}, "resource_exhausted",
             "8 MiB"),
            ([], "invalid_argument", "JSON")]:
        [last] = envd.stream("Process/Start", message)
        assert last["error"]["code"] == code and words in last["error"]["message"], last
    for body, words in (b"\0\0\0\0\x09{", "ends before"), (b"\0\x01\0\0\x01", "over the limit"):
        assert words.encode() in envd.send("POST", "/process.Process/Start", body,
                                           {"Content-Type": "application/connect+json"}).body
    assert envd.send("POST", "/process.Process/List", b"",
                     {"Content-Type": "application/proto"}).status == 415
    assert envd.call("Process/SendSignal", {"process": {"pid": 1}, "signal": 9}) == {
        "code": "not_found", "message": "process with pid 1 not found"}
    assert envd.send("POST", "/init", {}).status == 404


def test_commands_have_a_limit(api):
    envd = Envd(api())
    sleep = {"process": {"cmd": "sleep", "args": ["100"]}, "stdin": False}
    pids = [next(envd.stream("Process/Start", sleep))["event"]["start"]["pid"] for _ in range(512)]
    assert "512 commands" in next(envd.stream("Process/Start", sleep))["error"]["message"]
    envd.call("Process/SendSignal", {"process": {"pid": pids[0]}, "signal": "SIGNAL_SIGKILL"})
    wait_until(lambda: "event" in next(envd.stream("Process/Start", sleep)), "room for one more")


def test_variables_and_metrics(api):
    service = api({"sandbox": {"memory": "256MiB"}}, root=True)
    envd = Envd(service, service.create(envVars={"A": "b"}))
    assert envd.send("GET", "/envs").json == {"A": "b"}
    wait_until(lambda: envd.send("GET", "/metrics").status == 200, "a sample")
    metrics = envd.send("GET", "/metrics").json
    assert metrics["mem_total_mib"] == 256 and metrics["mem_used"] < metrics["mem_total"]


def test_an_image_without_bash_or_python(api, yett, tmp_path):
    need_root()
    data = {"XDG_DATA_HOME": tmp_path / "data"}
    images.store(yett, tmp_path, "127.0.0.1:1/small", [images.system("cat")], unprivileged=False,
                 env=data)
    service = api({"templates": {"base": {"image": "127.0.0.1:1/small"}}}, root=True, env=data)
    assert service.node("""
        const sandbox = await Sandbox.create()
        await sandbox.files.write('/code/a', 'text')
        return (await sandbox.commands.run('echo $0; cat /code/a')).stdout""") == "/bin/sh\ntext"
    answer = Envd(service).send("POST", "/execute", {"code": "1"}, port=49999)
    assert answer.status == 502 and re.search("cannot run python3", answer.json["message"])
