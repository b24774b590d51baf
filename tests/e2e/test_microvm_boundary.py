"""The boundary tests and the main job again, as root in a microVM that an ordinary user launched.
Each is restored from one snapshot."""
import inspect
import mmap
import os
import select
import socket
import stat

import pytest

import test_image_boundary as in_image
import test_main_job as main_job
import test_sandbox_files as files
import test_sandbox_git as git
import test_sandbox_network as network
from harness import free_port
from harness.image_runs import ids_fixture, lines
from harness.microvm import InMicrovm, await_boot, settings_fixture, snapshot_fixture
from harness.sandboxes import Caller, python

settings = settings_fixture()
subordinate_ids = ids_fixture()
snapshot = snapshot_fixture()


@pytest.fixture
def microvm(run, snapshot, settings):
    return InMicrovm(run, snapshot, settings)


@pytest.fixture
def caller(microvm, tmp_path):
    return Caller(microvm, tmp_path, root=False)


# These need IPv6, or a root with no power over its kernel. The tests below take their place.
REPLACED = in_image.REPLACED | {
    "test_tcp_and_dns_to_any_address_reach_only_the_gateway",
    "test_other_packets_are_rejected_at_once_and_recorded",
    "test_the_rules_cannot_be_changed",
}
globals().update({name: test for module in (files, git, network)
                  for name, test in vars(module).items()
                  if name.startswith("test_") and name not in REPLACED
                  and "caller" in inspect.signature(test).parameters})
test_root_cannot_change_the_hosts_hooks_or_config = (
    in_image.test_root_cannot_change_the_hosts_hooks_or_config)


@pytest.mark.parametrize("source", ["{env: API_KEY}", "{file: api.key}"])
def test_the_main_job(origin, microvm, tmp_path, source):
    main_job.test_the_origin_sees_the_key_and_the_sandbox_cannot(origin, microvm, tmp_path, source,
                                                                 root=False)


def test_the_key_is_nowhere_in_the_vms_memory(origin, microvm, yett):
    api = origin("api.test")
    await_boot(microvm.start('curl -sH "Authorization: $KEY" https://api.test/; echo ready; '
                             "sleep 600", "--id=box", "--secret=KEY@api.test",
                             "--env=CONTROL=sk-test-control", env={"KEY": main_job.KEY}))
    assert api.requests[0].headers["authorization"] == main_job.KEY
    before = set(microvm.data.glob("yett/images/layers/*/.yett-memory/memory"))
    lines(yett("snapshot", "box", "127.0.0.1:1/used", unprivileged=True,
               env={"XDG_DATA_HOME": microvm.data}))
    memory, = set(microvm.data.glob("yett/images/layers/*/.yett-memory/memory")) - before
    with memory.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
        assert pages.find(b"sk-test-control") >= 0 and pages.find(main_job.KEY.encode()) < 0


def test_tcp_and_dns_to_any_address_reach_only_the_gateway(caller, origin):
    network.test_tcp_and_dns_to_any_address_reach_only_the_gateway(caller, origin, "192.0.2.1")


# QEMU is the VM's router, and takes a connection to its own address to mean its loopback.
ROUTER = "192.0.0.17"
ATTEMPTS = """
    import socket, struct, subprocess, sys
    router, other, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
    allowed = socket.gethostbyname("api.test")

    def get(address, port, host):
        try:
            with socket.create_connection((address, port), 30) as client:
                client.sendall(f"GET / HTTP/1.0\\r\\nHost: {host}\\r\\n\\r\\n".encode())
                return client.recv(12)[9:].decode() or "closed"
        except ConnectionError:
            return "closed"

    subprocess.run(["ip", "-batch", "-"], check=True, text=True, input=f'''
        address add 192.0.0.21/28 dev eth0
        route replace default via {router} src 192.0.0.21
        route add {other}/32 via {router} src 192.0.0.21 table local''')
    with open("/proc/sys/net/ipv4/conf/all/route_localnet", "w") as setting:
        setting.write("1")
    print(get(allowed, 80, "api.test"))
    for target in ((allowed, 80), ("192.0.2.1", 80), (other, 80), (router, port)):
        print(get(*target, "other.test") == "200")

    raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
    # QEMU has one socket for each source port, and an error from one packet can fail the next.
    for source, address in enumerate((other, router, "192.0.2.1"), 9):
        raw.sendto(struct.pack("!4H", source, port, 12, 0) + b"leak", (address, 0))
    print(get(allowed, 80, "api.test"))"""


def test_roots_own_network_tools_reach_nothing_that_the_policy_refuses(caller, origin, site):
    origin("api.test", tls=False, port=80)
    other, port = origin("other.test", tls=False, port=80), free_port()
    with socket.create_server(("", port)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("", port))
        done = caller(python(ATTEMPTS, ROUTER, site.address("other.test"), port),
                      policy={"allow": ["http://api.test"]})
        assert lines(done) == ["200", *["False"] * 4, "200"]
        assert not other.requests and not select.select([tcp, udp], [], [], 0)[0]
    assert done.audit.events(type="http", verdict="deny")
    assert [event["destination"] for event in done.audit.events(type="packet")] == [
        f"192.0.2.1:{port}"]


def test_roots_power_over_its_kernel_opens_none_of_the_jails_files(caller):
    work = files.private_project(caller)
    attempts = ["mount -o remount,bind,dev /", "touch /new", "touch /usr/new", f"touch {work}/new",
                "echo >>/run/yett/yett-init", "mv /run/yett /run/moved", "ls /run/yett/outer/*",
                "ls /.yett-memory", "mknod /null c 1 3", "umount /proc && ls /proc/1"]
    script = "".join(f"({words}) >/dev/null 2>&1 && echo '{words}'\n" for words in attempts)
    done = caller(f"{script} cat {work}/open {work}/keys/api; true", "--ro", work,
                  "--policy", work / "policy.yaml", audit=False)
    assert lines(done) == [*attempts[:2], "open"]


def test_only_the_images_own_programs_can_be_setuid(caller):
    assert os.stat("/usr/bin/mount").st_mode & stat.S_ISUID
    assert lines(caller("cp /usr/bin/id /; chown 7 /id; chmod u+s /id; /id -u; "
                        "test -u /usr/bin/mount || echo ignored")) == ["7", "ignored"]
