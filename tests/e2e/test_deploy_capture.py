"""The packet rules in deploy/, around guests that yett did not launch.

Every host here is a network namespace or a virtual machine of the test's own.
"""
import subprocess

import machine
import pytest
import yaml

from harness import REPOSITORY, Reply, isolation, need, need_root, wait_until
from harness.process import PATIENCE

pytestmark = pytest.mark.usefixtures("private_network")
DEPLOY = REPOSITORY / "deploy"
KEY = "sk-test-8c1e5b7a"
# Given the seconds to wait for each, prints the ways by which a test host answered.
PROBE = """
import socket, sys
for target in sys.argv[2:]:
    kind, address = target.split("/")
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET,
                         socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM)
    sock.settimeout(float(sys.argv[1]))
    try:
        sock.connect((address, 7000))
        sock.send(b"ping")
        if sock.recv(4) == b"ping":
            print(target)
    except OSError:
        pass
"""
ECHO = """
import socket, threading
def streams(listener):
    while True:
        with listener.accept()[0] as peer:
            peer.send(peer.recv(4))
listener = socket.create_server(("::", 7000), family=socket.AF_INET6, dualstack_ipv6=True)
datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
datagrams.bind(("::", 7000))
threading.Thread(target=streams, args=(listener,)).start()
print("ready", flush=True)
while True:
    datagrams.sendto(*datagrams.recvfrom(4))
"""


def shell(script, prefix=()):
    return subprocess.check_output([*prefix, "sh", "-ec", script], text=True)


def start_echo(spawn, prefix=()):
    server = spawn([*prefix, "/usr/bin/python3", "-c", ECHO])
    wait_until(lambda: server.stdout, "the echo server")
    return server


def add_host(spawn, link, address, router, address6, router6):
    """A namespace with an echo server, joined to this one by the device `link`."""
    pid = start_echo(spawn, ["unshare", "--net"]).pid
    enter = ["nsenter", "--net", "--target", str(pid)]
    shell(f"ip link add {link} up type veth peer name eth0 netns {pid}")
    shell(f"""ip link set lo up; ip link set eth0 up
        ip address add {address}/24 dev eth0; ip route add default via {router}
        ip address add {address6}/64 dev eth0 nodad; ip route add default via {router6}""", enter)
    return enter


def add_outside(spawn):
    """A host beyond this one, which forwards to it as a container host does."""
    add_host(spawn, "out0", "172.31.0.2", "172.31.0.1", "fd00:31::2", "fd00:31::1")
    shell("""ip address add 172.31.0.1/24 dev out0; ip address add fd00:31::1/64 dev out0 nodad
        ip route add default via 172.31.0.2
        sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1""")
    return ["172.31.0.2", "fd00:31::2"]


def probes(addresses):
    return [f"{kind}/{address}" for address in addresses for kind in ("tcp", "udp")]


def answering(prefix, targets, seconds=0.3):
    argv = [*prefix, "/usr/bin/python3", "-c", PROBE, str(seconds), *targets]
    return subprocess.check_output(argv, text=True).split()


def serve_recipe(serve, path):
    """The recipe's own policy, so the origin has to play its API."""
    return serve(yaml.safe_load(path.read_text()), env={"OPENAI_API_KEY": KEY})


def call(ca_file, url):
    return (f"curl -sS -m 20 --cacert {ca_file} -o /dev/null -w '%{{http_code}} ' "
            f"-d '{{}}' {url}")


def test_a_container_on_a_bridge(origin, serve, spawn, tmp_path):
    api = origin("api.openai.com")
    gateway = serve_recipe(serve, DEPLOY / "capture/policy.yaml")
    guest = add_host(spawn, "veth0", "172.30.0.2", "172.30.0.1", "fd00:30::2", "fd00:30::1")
    shell("""ip link add yett0 up type bridge; ip link set veth0 master yett0
        ip address add 172.30.0.1/24 dev yett0; ip address add fd00:30::1/64 dev yett0 nodad""")
    start_echo(spawn)
    others = probes(["172.30.0.1", "fd00:30::1", *add_outside(spawn)])
    wait_until(lambda: answering(guest, others) == others, "every way to be open at first")

    for _ in range(2):
        subprocess.run([need("nft"), "-f", DEPLOY / "capture/guests.nft"], check=True)
    assert answering(guest, others) == []
    assert answering([], ["tcp/172.30.0.2"], PATIENCE) == ["tcp/172.30.0.2"]
    (tmp_path / "resolv.conf").write_text("nameserver 172.30.0.1\n")
    output = shell(f"""mount --bind {tmp_path}/resolv.conf /etc/resolv.conf
        {call(gateway.ca_file, "https://api.openai.com/v1/chat/completions")}
        host -T other.test || true""", [*guest, "unshare", "--mount"])
    assert output.startswith("200 ") and "NXDOMAIN" in output
    assert api.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "172.30.0.2" in gateway.audit.wait(type="http", verdict="allow")["sandbox"]

    assert gateway.stop() == 0
    assert answering(guest, others) == []


@pytest.mark.vm
def test_a_virtual_machine_on_a_tap_device(origin, serve, spawn, tmp_path):
    need("qemu-system-x86_64")
    api = origin("api.openai.com")
    gateway = serve_recipe(serve, DEPLOY / "capture/policy.yaml")
    shell("""ip tuntap add yett1 mode tap; ip link set yett1 up
        ip address add 172.30.1.1/30 dev yett1; ip address add fd00:30::1/64 dev yett1 nodad""")
    start_echo(spawn)
    others = probes(["172.30.1.1", "fd00:30::1", *add_outside(spawn)])
    # The guest first shows that every way is open, and then asks this server to load the rules.
    load = [need("nft"), "-f", DEPLOY / "capture/guests.nft"]
    origin("host.test", lambda _: Reply(200, subprocess.check_output(load)), tls=False,
           address="172.30.1.1")
    (tmp_path / "probe.py").write_text(PROBE)
    output = machine.boot(f"""
        ip link set eth0 up
        ip address add 172.30.1.2/30 dev eth0; ip route add default via 172.30.1.1
        ip address add fd00:30::2/64 dev eth0 nodad; ip route add default via fd00:30::1
        echo nameserver 172.30.1.1 >/resolv.conf; mount --bind /resolv.conf /etc/resolv.conf
        echo before: $(python3 -S /probe.py 10 {" ".join(others)})
        curl -s -m 5 http://172.30.1.1/
        echo after: $(python3 -S /probe.py 1 {" ".join(others)})
        echo allowed: $({call("/ca.crt", "https://api.openai.com/v1/chat/completions")})
        echo denied: $({call("/ca.crt", "https://api.openai.com/admin")})
        getent hosts other.test; echo lookup: $?
        """, files={"/ca.crt": gateway.ca_file, "/probe.py": tmp_path / "probe.py"},
        modules=["virtio_net"], qemu=["-netdev", "tap,id=n,ifname=yett1,script=no,downscript=no",
                                      "-device", "virtio-net-pci,netdev=n,romfile="])
    assert output.split("\n")[:5] == ["before: " + " ".join(others), "after:", "allowed: 200",
                                      "denied: 403", "lookup: 2"], output
    assert [request.headers["authorization"] for request in api.requests] == [f"Bearer {KEY}"]


def test_a_container_in_the_gateways_pod(origin, serve, spawn):
    need_root()
    api = origin("api.openai.com")
    gateway = serve_recipe(serve, DEPLOY / "kubernetes/sidecar/policy.yaml")
    agent = isolation.unprivileged([])
    others = probes(add_outside(spawn))
    wait_until(lambda: answering(agent, others) == others, "every way to be open at first")

    subprocess.run([need("nft"), "-f", DEPLOY / "kubernetes/sidecar/pod.nft"], check=True)
    assert answering(agent, others) == []
    gateway_user = ["setpriv", "--reuid=3128", "--regid=3128", "--clear-groups"]
    assert answering(gateway_user, others, PATIENCE) == others
    url = "https://api.openai.com/v1/chat/completions"
    assert shell(call(gateway.ca_file, url), agent) == "200 "
    assert api.requests[0].headers["authorization"] == f"Bearer {KEY}"
