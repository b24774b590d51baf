"""`yett api` on a microVM template. Each test boots once, for its pool, and then restores."""
import signal

from harness import wait_until
from harness.image_runs import ids_fixture
from harness.microvm import BOOT_SECONDS, api_fixture, settings_fixture
from harness.sandboxes import children_of

settings = settings_fixture()
subordinate_ids = ids_fixture()
microvm_api = api_fixture()

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
# /dev/shm is in the VM's memory. Each `start` adds a line to both files, last to the one that
# `ready` tests.
STARTED = {"start": ["sh", "-c", f"{BOOT_ID} | tee -a /dev/shm/starts >>/tmp/starts"],
           "ready": ["test", "-s", "/dev/shm/starts"]}


def test_a_pool_restores_from_one_snapshot_taken_after_start(microvm_api):
    service = microvm_api({**STARTED, "pool": 2})
    service.await_pool(2, BOOT_SECONDS)
    boxes = [service.create() for _ in range(3)]
    seen = [service.shell(box, f"cat /dev/shm/starts /tmp/starts; {BOOT_ID}").split()
            for box in boxes]
    assert all(len(ids) == 3 and ids[:2] == [seen[0][0]] * 2 for ids in seen)
    assert len({ids[2] for ids in seen}) == 3

    assert service.node(f"""const box = await Sandbox.connect('{boxes[0]["sandboxID"]}')
        return new Promise(async (seen, failed) => {{
            await box.files.watchDir('/tmp', event => seen(event.name)).catch(failed)
            await box.commands.run('touch /tmp/new')
        }})""") == "new"

    contents = service.directory / "contents"
    first, = contents.iterdir()
    service.process.send_signal(signal.SIGHUP)
    wait_until(lambda: [path for path in contents.iterdir() if path != first] and
               not first.exists(), "a new snapshot", BOOT_SECONDS)
    assert service.shell(service.create(), "cat /dev/shm/starts").split() != seen[0][:1]


def test_a_pause_frees_the_memory_and_its_processes_outlive_the_service(microvm_api, origin):
    origin("api.test")
    service = microvm_api({**STARTED, "pool": 1, "disk": "20MiB"}, allow=["api.test"])
    service.await_pool(1, BOOT_SECONDS)
    box = service.create(timeout=600)
    name = box["sandboxID"]
    connect = f"const box = await Sandbox.connect('{name}', {{timeoutMs: 600000}})"
    pid = service.node(f"""{connect}
        return (await box.commands.run('while read word; do all=$all-$word; echo $all; done',
                                       {{background: true, stdin: true, timeoutMs: 0}})).pid""")
    service.shell(box, "curl -so /dev/null -w '%{remote_ip}' https://api.test/ >/dev/shm/address")
    before = service.shell(box, f"cat /tmp/starts; {BOOT_ID}")

    def pause(**options):
        init = children_of(service.supervisors()[name]["pid"])["yett-init"]
        assert "qemu-system-x86" in children_of(init)
        assert service.call("POST", f"/sandboxes/{name}/pause", options).status == 204
        wait_until(lambda: name not in service.supervisors() and not children_of(init))

    def saved_memories():
        return set(service.directory.parent.glob("images/layers/*/.yett-memory"))

    of_the_pool = saved_memories()
    for word, heard in ("one", "-one\n"), ("two", "-one-two\n"):
        pause()
        if word == "one":
            of_the_first_pause, = saved_memories() - of_the_pool
        else:
            service.restart()
        assert service.node(f"""{connect}
            return new Promise(async onStdout => {{
                await box.commands.connect({pid}, {{onStdout}})
                await box.commands.sendStdin({pid}, '{word}\\n')
            }})""") == heard
    assert service.shell(box, "curl -sS --resolve api.test:443:$(cat /dev/shm/address) "
                              "https://api.test/") == "ok"
    assert service.shell(box, f"cat /tmp/starts; {BOOT_ID}") == before

    pause()
    # Not a count: the restart replaces the pool's, and prunes, in its own time.
    wait_until(lambda: not of_the_first_pause.exists(), "an earlier pause's memory to be removed")
    assert service.call("POST", f"/sandboxes/{name}/connect",
                        {"timeout": 600, "memory": False}).status == 201
    first, second, in_memory = service.shell(box, "cat /tmp/starts /dev/shm/starts").split()
    assert first == before.split()[0] and second == in_memory != first

    service.shell(box, "touch /dev/shm/lost")
    pause(memory=False)
    assert service.call("POST", f"/sandboxes/{name}/connect", {"timeout": 600}).status == 201
    assert service.shell(box, "ls /dev/shm; wc -l </tmp/starts").split() == ["starts", "3"]


def test_a_python_variable_survives_a_fork_and_the_copies_then_differ(microvm_api):
    service = microvm_api(STARTED)
    assert service.node("""
        const source = await Sandbox.create('base', {requestTimeoutMs: 240000})
        await source.runCode('words = ["kept"]', {requestTimeoutMs: 240000})
        const [one, two] = await source.fork({count: 2})
        await one.runCode('words.append("one")')
        await two.runCode('words.append("two")')
        const seen = []
        for (const box of [source, one, two])
            seen.push((await box.runCode('print(*words, len(open("/tmp/starts").readlines()))'))
                      .logs.stdout.join(''))
        return seen""", "@e2b/code-interpreter", timeout=2 * BOOT_SECONDS) == [
        "kept 1\n", "kept one 1\n", "kept two 1\n"]


def test_a_pool_with_no_image_says_that_it_boots_each_vm(api, settings):
    service = api({**settings, "templates": {"base": {"runtime": "microvm", "pool": 1}}})
    service.await_pool(1, BOOT_SECONDS)
    assert "boots each microVM: a snapshot needs an `image`" in service.stderr
