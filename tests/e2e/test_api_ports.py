"""`yett api`: a sandbox's ports, and the code interpreter on one of them."""
import asyncio
import json
import socket

import pytest
import websockets

from harness import need, pki
from harness.api import DOMAIN
from harness.envd import Envd

SERVER = """
import asyncio, http.server, json, threading, websockets

class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(201)
        self.send_header("Seen", json.dumps({"path": self.path, **self.headers}))
        if self.path == "/cut":
            self.send_header("Content-Length", len(body) + 1)
        self.end_headers()
        self.wfile.write(body)

async def echo(peer):
    async for message in peer:
        await peer.send(message)

async def main():
    threading.Thread(target=http.server.HTTPServer(("", 8000), Echo).serve_forever).start()
    await websockets.serve(echo, "127.0.0.1", 8001)
    print("ready", flush=True)
    await asyncio.Future()
asyncio.run(main())
"""


@pytest.mark.parametrize("tls", [False, True])
def test_ports_carry_http_and_websockets(api, tls):
    service = api(tls=tls)
    envd = Envd(service, service.create(network={"maskRequestHost": "inner:${PORT}"}))
    name = envd.box["sandboxID"]
    closed = envd.send("GET", "/", port=8000)
    assert (closed.status, closed.json["port"]) == (502, 8000)
    stream = envd.start(f"/usr/bin/python3 - <<'END'\n{SERVER}\nEND")[1]
    assert "stdout" in next(stream)["event"]["data"]
    stream.close()

    body = bytes(range(256)) * 20000
    for headers in envd.headers(port=8000), {"Host": f"8000-{name}.{DOMAIN}"}:
        answer = service.send("POST", "/a?b", body, {**headers, "Own": "kept"})
        seen = {key.lower(): value for key, value in json.loads(answer.headers["Seen"]).items()}
        assert answer.status == 201 and answer.body == body
        assert (seen["path"], seen["host"], seen["own"]) == ("/a?b", "inner:8000", "kept")
        assert not [key for key in seen if "e2b" in key or "token" in key]
    assert seen["x-forwarded-host"] == f"8000-{name}.{DOMAIN}"
    with pytest.raises(Exception, match="IncompleteRead|reset"):
        envd.send("POST", "/cut", b"x", port=8000)

    async def talk():
        host = f"8001-{name}.{DOMAIN}"
        secure = {"ssl": pki.client_context(service.site.ca.cert), "server_hostname": host}
        async with websockets.connect(
                f"{'wss' if tls else 'ws'}://{host}/", **(secure if tls else {}),
                sock=socket.create_connection(("127.0.0.1", service.port))) as peer:
            for message in "hello", body[:900000]:
                await peer.send(message)
                assert await peer.recv() == message
                await asyncio.sleep(0.6)
            await (await peer.ping())
        return peer.close_code
    assert asyncio.run(talk()) == 1000


@pytest.mark.parametrize("runtime, tls", [("native", False), ("native", True), ("gvisor", True)])
def test_the_interpreter_keeps_state_in_contexts(api, runtime, tls):
    if runtime == "gvisor":
        need("runsc")
    api({"sandbox": {"runtime": runtime}}, tls=tls, root=runtime == "gvisor").node(r"""
        const sandbox = await Sandbox.create({envs: {A: 'a'}})
        const run = (...given) => sandbox.runCode(...given)
        await sandbox.files.write('json.py', 'raise SystemExit')
        await Promise.all([run('x = 20'), run('import os, asyncio')])
        assert.equal((await run('x + 22')).text, '42')
        assert.deepEqual((await run('print(1, "é"); os.system("echo no >&2");')).logs,
                         {stdout: ['1 é\n'], stderr: ['no\n']})
        assert.deepEqual((await run('if x:\n  !echo $A', {envs: {A: 'b'}})).logs.stdout, ['b\n'])
        assert.equal((await run('await asyncio.sleep(0, os.environ["A"])')).text, 'a')
        assert.deepEqual((await run('{"a": [float("nan")]}')).results[0].json, {a: [null]})
        const {error} = await run('def f():\n  1 / 0\nf()')
        assert.deepEqual([error.name, error.value], ['ZeroDivisionError', 'division by zero'])
        assert.match(error.traceback, /^Traceback.*\n  File "<cell 8>", line 3[^]*1 \/ 0/)
        assert.equal((await run('1 +')).error.name, 'SyntaxError')
        assert.match((await run('%time 1')).error.value, /only %pip/)
        assert.equal((await run('exit(1)')).error.name, 'SystemExit')
        await assert.rejects(run('while True: pass', {timeoutMs: 300}), TimeoutError)
        assert.equal((await run('x')).text, '20')
        await assert.rejects(run('1', {language: 'r'}), /400/)

        const context = await sandbox.createCodeContext({cwd: '/tmp'})
        assert.equal((await run('x', {context})).error.name, 'NameError')
        assert.equal((await run('y = 1; import os; os.getcwd()', {context})).text, '/tmp')
        assert.deepEqual((await sandbox.listCodeContexts()).at(-1), context)
        await sandbox.restartCodeContext(context)
        assert.equal((await run('y', {context})).error.name, 'NameError')
        assert.match((await run('import os; os._exit(3)', {context})).error.value, /exited with 3/)
        assert.equal((await run('1', {context})).executionCount, 1)
        await sandbox.removeCodeContext(context)
        await assert.rejects(run('1', {context}), NotFoundError)""", "@e2b/code-interpreter")


def test_the_interpreter_runs_bash_and_node_and_outlives_the_service(api):
    service = api()
    name = service.node(r"""
        const sandbox = await Sandbox.create({envs: {A: 'a'}})
        const bash = (code, more) => sandbox.runCode(code, {language: 'bash', ...more})
        await bash('declare -a list=(1 2); cd /tmp')
        assert.deepEqual((await bash('echo $A$B', {envs: {A: 'x y', B: 'z'}})).logs.stdout,
                         ['x yz\n'])
        assert.equal((await bash('false')).error.value, '1')
        assert.equal((await bash('if')).error.value, '2')
        await assert.rejects(bash('while :; do sleep 9; done', {timeoutMs: 300}), TimeoutError)
        assert.deepEqual((await bash('echo ${list[1]} $PWD $A$B')).logs.stdout, ['2 /tmp a\n'])

        const js = (code, more) => sandbox.runCode(code, {language: 'js', ...more})
        await js('const x = 1')
        await js('const x = await Promise.resolve(20)')
        assert.equal((await js('x + 22')).text, '42')
        assert.deepEqual((await js('console.log(require("os").EOL.length)')).logs.stdout, ['1\n'])
        assert.deepEqual((await js('({a: process.env.A})', {envs: {A: 'b'}})).results[0].json,
                         {a: 'b'})
        assert.equal((await js('null.a')).error.name, 'TypeError')
        await assert.rejects(js('await new Promise(() => {})', {timeoutMs: 300}), TimeoutError)
        assert.equal((await js('x')).text, '20')
        await sandbox.runCode('kept = 5')
        return sandbox.sandboxId""", "@e2b/code-interpreter")
    service.restart()
    assert service.node(f"return (await (await Sandbox.connect('{name}')).runCode('kept')).text",
                        "@e2b/code-interpreter") == "5"


def test_a_cell_whose_client_left_before_it_began_is_interrupted(api):
    api().node(r"""
        const sandbox = await Sandbox.create()
        for (const [language, setUp, endless, read] of [
                ['python', 'import os; x = os.getpid(); print(x)', 'while True: pass', 'print(x)'],
                ['bash', 'x=$$; echo $x', 'while :; do sleep 0.1; done', 'echo $x'],
                ['js', 'x = process.pid; console.log(x)', 'await new Promise(() => {})',
                 'console.log(x)']]) {
            const out = async code => (await sandbox.runCode(code, {language})).logs.stdout.join('')
            const pid = await out(setUp)
            const waker = await sandbox.commands.run(`read line; sleep 0.1; kill -CONT ${pid}`,
                                                     {background: true, stdin: true})
            await sandbox.commands.run(`kill -STOP ${pid}`)
            await assert.rejects(sandbox.runCode(endless, {language, timeoutMs: 300}), TimeoutError)
            await sandbox.commands.sendStdin(waker.pid, '\n')
            assert.equal(await out(read), pid, language)
        }""", "@e2b/code-interpreter")


def test_tables_and_pictures(api):
    api().node(r"""
        const sandbox = await Sandbox.create()
        const run = async code => {
            const {error, results} = await sandbox.runCode(code, {timeoutMs: 0})
            assert.equal(error, undefined)
            return results
        }
        const [table] = await run('import pandas; pandas.DataFrame({"a": [1, 2]})')
        assert.match(table.html, /<table[^]*<td>2<\/td>/)
        assert.deepEqual(table.data, {a: [1, 2]})
        for (const code of ['import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()',
                            '%matplotlib inline\nplt.bar([1], [2]);']) {
            const [picture, ...others] = await run(code)
            assert.equal(Buffer.from(picture.png, 'base64').toString('latin1', 1, 4), 'PNG')
            assert.deepEqual([picture.isMainResult, others], [false, []])
        }
        assert.deepEqual((await run('display(1); 2')).map(one => [one.text, one.isMainResult]),
                         [['1', false], ['2', true]])""", "@e2b/code-interpreter", timeout=300)
