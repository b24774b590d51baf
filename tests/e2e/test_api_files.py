"""`yett api`: files and watchers inside a sandbox."""
import gzip
import pathlib
import random
import re

import pytest

from harness import need, wait_until
from harness.envd import Envd

RAW = {"Content-Type": "application/octet-stream"}
FORM = {"Content-Type": 'multipart/form-data; boundary="cut"'}
KIB, MIB = 1 << 10, 1 << 20


def form(*files):
    return b"".join(b'--cut\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
                    b"%s\r\n" % file for file in files) + b"--cut--\r\n"


@pytest.mark.parametrize("runtime, tls", [("native", False), ("native", True), ("gvisor", True)])
def test_sdk_moves_and_watches_files(api, runtime, tls):
    if runtime == "gvisor":
        need("runsc")
    api({"sandbox": {"runtime": runtime}}, tls=tls, root=True).node(r"""
        const sandbox = await Sandbox.create(), {files} = sandbox
        const big = require('node:crypto').randomBytes(400000).toString('hex')
        for (const options of [{}, {useOctetStream: true}, {gzip: true}]) {
            const info = await files.write('d/a "é".txt', big, {...options, metadata: {K: 'v=1'}})
            assert.deepEqual(info, {name: 'a "é".txt', path: '/home/user/d/a "é".txt',
                                    type: 'file', metadata: {k: 'v=1'}})
            assert.ok(await files.read(info.path, options) == big)
        }
        await files.write('tagged', '', {metadata: {a: '1', b: '2'}})
        await sandbox.commands.run(`/usr/bin/python3 -c "import os; os.setxattr(
            'tagged', 'user.e2b.a', os.getxattr('tagged', 'user.e2b.b'))"`)
        assert.deepEqual((await files.getInfo('tagged')).metadata, {a: '2', b: '2'})
        await files.write([{path: '~/d/e/empty', data: ''}, {path: '/code/"b', data: 'b'}])
        assert.equal(await files.read('d/e/empty'), '')
        assert.equal((await files.getInfo('/code/"b')).owner, 'user')
        await sandbox.commands.run('ln -s e d/link; ln -s absent d/loose')
        assert.deepEqual((await files.list('d', {depth: 2})).slice(1).map(
            one => [one.path, one.type, one.symlinkTarget]), [
            ['/home/user/d/e', 'dir', undefined], ['/home/user/d/e/empty', 'file', undefined],
            ['/home/user/d/link', 'dir', '/home/user/d/e'],
            ['/home/user/d/loose', 'symlink', 'absent']])
        assert.equal((await files.rename('/code/"b', 'moved/b')).path, '/home/user/moved/b')
        const shape = async path => (await files.list(path, {depth: 2})).map(
            one => [one.name, one.type, one.mode, one.metadata])
        const before = await shape('d')
        await files.rename('d', '/tmp/d')
        assert.deepEqual([await shape('/tmp/d'), await files.exists('d')], [before, false])
        await files.rename('/tmp/d', 'd')
        assert.deepEqual([await files.makeDir('n'), await files.makeDir('n')], [true, false])
        await assert.rejects(files.makeDir('moved/b'), InvalidArgumentError)
        assert.equal(await files.exists('moved/b/c'), false)
        await assert.rejects(files.read('absent'), FileNotFoundError)
        await assert.rejects(files.read('d'), InvalidArgumentError)
        await assert.rejects(files.read('d', {user: 'absent'}), AuthenticationError)

        const url = await sandbox.uploadUrl('signed', {user: 'root'}), body = new FormData()
        body.append('file', 'by URL')
        assert.equal((await fetch(url, {method: 'POST', body})).status, 200)
        const fetched = await fetch(await sandbox.downloadUrl('/root/signed'))
        assert.equal(await fetched.text(), 'by URL')

        const seen = new Promise(async resolve => {
            await files.watchDir('d', event => event.type == 'write' && resolve(event),
                                 {recursive: true, includeEntry: true})
            await files.write('d/e/new', 'x')
        })
        assert.deepEqual([(await seen).name, (await seen).entry.path],
                         ['e/new', '/home/user/d/e/new'])
        await files.remove('d')
        assert.equal(await files.exists('d'), false)""")


@pytest.mark.parametrize("runtime, root", [("native", False), ("native", True), ("gvisor", True)])
def test_new_names_in_the_root_are_kept_and_the_rest_is_read_only(api, runtime, root):
    if runtime == "gvisor":
        need("runsc")
    service = api({"sandbox": {"runtime": runtime}}, root=root)
    envd = Envd(service)
    assert envd.send("POST", "/files?path=/code/a", b"kept", RAW).status == 200
    for path in "/usr/a", "/etc/hosts", "/run/a", "/run/yett/a", "/var/a":
        assert envd.send("POST", f"/files?path={path}", b"", RAW).status == 403, path
    for path in "/lib", "/run", "/etc":
        assert "code" in envd.call("Filesystem/Move", {"source": path, "destination": "/b"}), path
    path = f"/sandboxes/{envd.box['sandboxID']}"
    assert service.call("POST", f"{path}/pause", {"memory": False}).status == 204
    assert service.call("POST", f"{path}/connect", {"timeout": 60}).status == 201
    assert envd.run("cat /code/a") == "kept"


def test_a_polled_watcher_has_every_change_made_before_the_call(api):
    envd = Envd(api())
    envd.run("mkdir d")
    watcher = envd.call("Filesystem/CreateWatcher", {"path": "d", "include_entry": True})

    def changes():
        return [(event["type"], event["name"], "entry" in event)
                for event in envd.call("Filesystem/GetWatcherEvents", watcher)["events"]]
    assert changes() == []
    envd.run("mkdir d/a")
    assert changes() == [("EVENT_TYPE_CREATE", "a", True)]
    envd.run("mv d/a d/b")
    assert changes() == [("EVENT_TYPE_RENAME", "a", False), ("EVENT_TYPE_CREATE", "b", True)]
    envd.run("rm -r d")
    assert changes() == [("EVENT_TYPE_REMOVE", "b", False)]
    assert "was removed" in envd.call("Filesystem/GetWatcherEvents", watcher)["message"]
    assert envd.call("Filesystem/CreateWatcher", {"path": "d"})["code"] == "not_found"

    watchers = [envd.call("Filesystem/CreateWatcher", {"path": "."}) for _ in range(65)]
    assert [one.get("code") for one in watchers] == [None] * 64 + ["resource_exhausted"]
    assert envd.call("Filesystem/RemoveWatcher", watchers[0]) == {}
    assert envd.call("Filesystem/GetWatcherEvents", watchers[0])["code"] == "not_found"
    assert "watcherId" in envd.call("Filesystem/CreateWatcher", {"path": "."})


def test_a_watcher_that_is_polled_late_loses_nothing(api):
    envd = Envd(api())
    watcher = envd.call("Filesystem/CreateWatcher", {"path": "."})
    names = [f"{number:0200}" for number in range(7000)]
    envd.run("seq -f %0200g 0 6999 | xargs mkdir")
    pages = list(iter(lambda: envd.call("Filesystem/GetWatcherEvents", watcher)["events"], []))
    assert len(pages) > 1 and [event["name"] for page in pages for event in page] == names


@pytest.mark.parametrize("packed", [False, True])
def test_a_form_is_read_however_it_is_split(api, packed):
    envd = Envd(api())
    chance = random.Random(1)
    pieces = [b"\r", b"\n", b"\r\n--cu", b"-", b"x--cut", b"\0"]
    files = [(b"f%d" % size, b"".join(chance.choices(pieces, k=size)).replace(b"\n--cut", b""))
             for size in (0, 1, 2, 9, 100, 100000)]
    body = b"preamble\r\n--cut\r\n\r\nno file\r\n" + form(*files)
    body = gzip.compress(body[:99]) + gzip.compress(body[99:]) if packed else body
    for most in 3, 100, 100000:
        cuts = sorted({0, len(body), *(chance.randrange(min(len(body), 400 * most))
                                       for _ in range(400))})
        connection = envd.service.connect()
        connection.request("POST", "/files", (body[a:b] for a, b in zip(cuts, cuts[1:])),
                           envd.headers({**FORM, "Content-Encoding": "gzip" * packed}))
        assert connection.getresponse().status == 200
        connection.close()
        for name, content in files:
            assert envd.send("GET", f"/files?path={name.decode()}").body == content
        envd.run("rm f*")


def test_bad_transfers_are_refused_by_name(api):
    envd = Envd(api({"sandbox": {"disk": "4MiB"}}))
    packed = {**RAW, "Content-Encoding": "gzip"}
    for query, body, headers, status, words in [
            ("", b"", RAW, 400, "`path`"),
            ("path=/tmp", b"", RAW, 400, "Is a directory"),
            ("path=a", b"", {"Content-Type": "text/plain"}, 400, "Content-Type"),
            ("path=a", b"plain text", packed, 400, "not gzip"),
            ("path=a", gzip.compress(b"cut")[:-1], packed, 400, "ends before"),
            ("path=a", b"", {**RAW, "X-Metadata-a": "x" * 4087}, 400, "4096"),
            ("path=a", b"", {**RAW, "X-Metadata-" + "k" * 247: ""}, 400, "246"),
            ("path=a", form((b"a", b""), (b"b", b"")), FORM, 400, "same path"),
            ("", form((b"a", b"cut short"))[:-6], FORM, 400, "not a whole"),
            ("", form((b"", b"")), FORM, 400, "filename"),
            ("", form((b"a" * 17000, b"")), FORM, 400, "not a whole"),
            ("", form(), FORM, 400, "no part"),
            ("path=a", gzip.compress(bytes(8 * MIB)), packed, 507, "No space")]:
        answer = envd.send("POST", f"/files?{query}", body, headers)
        assert answer.status == status and words in answer.json["message"], (words, answer.body)
    answer = envd.send("GET", "/files?path=a", None, {"Accept-Encoding": "identity;q=0"})
    assert answer.status == 406


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_a_large_file_passes_in_flat_memory(api, coding):
    service = api({"sandbox": {"disk": "2GiB"}})
    envd = Envd(service)
    count = 1024 if coding == "identity" else 128
    block = random.Random(1).randbytes(KIB) * KIB
    children = pathlib.Path(f"/proc/{service.process.pid}/task/{service.process.pid}/children")

    def peaks():
        pids = children.read_text().split() + [one["pid"] for one in service.supervisors().values()]
        return sum(int(re.search(r"VmHWM:\s*(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())
                       [1]) for pid in set(map(int, pids))) * KIB
    before = peaks()
    connection = service.connect()
    connection.request("POST", "/files?path=big",
                       [gzip.compress(block) if coding == "gzip" else block] * count,
                       envd.headers({**RAW, "Content-Encoding": coding}))
    assert b'"big"' in connection.getresponse().read()
    connection.request("GET", "/files?path=big", None, envd.headers({"Accept-Encoding": coding}))
    response = connection.getresponse()
    body = gzip.GzipFile(fileobj=response) if coding == "gzip" else response
    assert sum(body.read(MIB) == block for _ in range(count)) == count and not body.read()
    connection.close()
    grown = peaks() - before
    print("grown", grown)
    # A sanitizer holds on to what is freed.
    assert grown < 8 * MIB or b"__asan_init" in pathlib.Path(service.binary).read_bytes()


def test_transfers_and_watchers_end_with_their_clients(api):
    envd = Envd(api())
    watcher = envd.stream("Filesystem/WatchDir", {"path": "/var/tmp"})
    assert next(watcher) == {"start": {}}
    count = "grep -lx yett-init /proc/[0-9]*/comm | wc -l"
    download, upload = envd.service.connect(), envd.service.connect()
    download.request("GET", "/files?path=/dev/zero", None, envd.headers())
    assert download.getresponse().read(10) == bytes(10)
    upload.request("POST", "/files?path=a", b"part", envd.headers({**RAW, "Content-Length": "9"}))
    wait_until(lambda: envd.run(count) == "4\n", "both transfers to begin")
    download.close()
    upload.close()
    watcher.close()
    wait_until(lambda: envd.run(count) == "1\n", "all three to end")
