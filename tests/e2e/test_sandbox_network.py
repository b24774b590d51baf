"""A sandbox's network: its own loopback, what is captured or rejected, and published ports."""
import os
import select
import socket
import subprocess

import pytest

from harness import free_port, need, need_root, wait_until
from harness.sandboxes import caller_fixture, children_of, python

caller = caller_fixture()


def test_its_own_name_needs_no_lookup(run):
    done = run("getent hosts sandbox && getent ahostsv4 sandbox")
    assert (done.returncode, done.stderr) == (0, "") and not done.audit.events(type="dns")


def test_its_loopback_is_its_own(caller):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        done = caller(python("""
            import socket, sys
            print([socket.socket().connect_ex(("127.0.0.1", p)) for p in (int(sys.argv[1]), 1, 53)])
            for family, host in ((socket.AF_INET, "127.0.0.2"), (socket.AF_INET6, "::1")):
                server = socket.create_server((host, 80), family=family)
                socket.create_connection((host, 80)).send(b"tcp")
                inbox = socket.socket(family, socket.SOCK_DGRAM)
                inbox.bind((host, 53))
                socket.socket(family, socket.SOCK_DGRAM).sendto(b"udp", (host, 53))
                print(server.accept()[0].recv(9), inbox.recv(9))""", port))
    assert done.stdout.splitlines() == ["[111, 111, 111]"] + ["b'tcp' b'udp'"] * 2
    assert not done.audit.events(verdict="deny")


@pytest.mark.parametrize("address", ["192.0.2.1", "[2001:db8::1]"])
def test_tcp_and_dns_to_any_address_reach_only_the_gateway(caller, origin, address):
    origin("api.test")
    server = address.strip("[]")
    done = caller(f"{need('curl')} -s --connect-to ::{address}: https://api.test/; echo; "
                  f"{need('dig')} +short @{server} api.test; dig +short +tcp @{server} api.test",
                  policy={"allow": ["api.test"]})
    body, over_udp, over_tcp = done.stdout.split()
    assert body == "ok" and over_udp == over_tcp and over_udp.startswith("198.1")
    last = done.audit.events(type="resource")[-1]
    assert last["net_up_bytes"] > 500 and last["net_down_bytes"] > 500


def test_other_packets_are_rejected_at_once_and_recorded(caller):
    done = caller(python("""
        import socket
        for family, host, protocol in ((socket.AF_INET, "192.0.2.1", 0),
                                       (socket.AF_INET6, "2001:db8::1", 0),
                                       (socket.AF_INET, "192.0.2.1", socket.IPPROTO_ICMP)):
            sender = socket.socket(family, socket.SOCK_DGRAM, protocol)
            sender.settimeout(10)
            sender.connect((host, 443))
            sender.send(b"\\x08" + bytes(7))
            try:
                sender.recv(9)
            except ConnectionRefusedError:
                print("refused")"""))
    assert done.stdout.split() == ["refused"] * 3
    assert [(event["protocol"], event["destination"], event["verdict"])
            for event in done.audit.events(type="packet")] == [
        ("udp", "192.0.2.1:443", "deny"), ("udp", "[2001:db8::1]:443", "deny"),
        ("icmp", "192.0.2.1", "deny")]


def test_a_flood_of_packets_is_recorded_at_a_bounded_rate_and_none_is_delivered(run):
    done = run(python("""
        import select, socket
        inbox = socket.socket(type=socket.SOCK_DGRAM)
        inbox.bind(("", 9))
        for n in range(5000):
            try:
                socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (f"192.0.2.{n % 250 + 1}", 9))
            except PermissionError:
                pass
        print(select.select([inbox], [], [], 0.1)[0])"""))
    seconds = done.audit.wait(event="exit")["duration_ms"] / 1000
    recorded = sum(event.get("count", 1) for event in done.audit.events(type="packet"))
    assert done.stdout == "[]\n" and 100 <= recorded <= 100 * (seconds + 2)


def test_the_rules_cannot_be_changed(caller):
    done = caller(f"{need('nft')} flush ruleset || ip route flush table local || echo kept")
    assert done.stdout == "kept\n"


def test_a_linked_resolv_conf_and_the_hosts_resolver_sockets_do_not_matter(run, private_network,
                                                                           tmp_path):
    need_root()
    subprocess.run(["sh", "-ec", f"""
        cd {tmp_path}; mkdir upper work; ln -s ../run/resolve/stub.conf upper/resolv.conf
        mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work overlay /etc
        mount -t tmpfs tmpfs /run; mkdir /run/resolve /run/nscd
        echo nameserver 127.0.0.53 >/run/resolve/stub.conf"""], check=True)
    with socket.socket(socket.AF_UNIX) as nscd:
        nscd.bind("/run/nscd/socket")
        os.chmod("/run/nscd/socket", 0o777)
        nscd.listen()
        nscd.setblocking(False)
        before = subprocess.check_output(["findmnt", "-r"])
        done = run(["getent", "ahostsv4", "api.test"], "--allow", "api.test", root=True)
        assert done.stdout.startswith("198.1")
        assert subprocess.check_output(["findmnt", "-r"]) == before
        with pytest.raises(BlockingIOError):
            nscd.accept()


ECHO = """
    import socket, sys
    server = socket.create_server((sys.argv[1], 8000), family=10 if ":" in sys.argv[1] else 2)
    print("ready")
    client = server.accept()[0]
    client.sendall(client.makefile("rb").read())"""


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_published_port_carries_a_stream_with_half_close(caller, host):
    port, data = free_port(), os.urandom(4 << 20)
    sandbox = caller.start(python(ECHO, host), "--publish", f"{port}:8000")
    wait_until(lambda: sandbox.stdout)
    assert socket.socket().connect_ex(("127.0.0.2", port)) != 0
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read() == data
    assert sandbox.wait() == 0


def test_what_the_sandbox_sent_last_is_not_lost_when_it_exits(run):
    port = free_port()
    sandbox = run.start(python("""
        import socket
        server = socket.create_server(("127.0.0.1", 8000))
        print("ready")
        server.accept()[0].sendall(bytes(1 << 20))"""), "--publish", f"{port}:8000")
    wait_until(lambda: sandbox.stdout)
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        wait_until(lambda: not children_of(children_of(sandbox.pid).get("yett-init")))
        assert len(client.makefile("rb").read()) == 1 << 20


def test_published_connections_past_the_bound_wait_their_turn(run, cleanup):
    port = free_port()
    sandbox = run.start(python("""
        import socket
        server, held = socket.create_server(("127.0.0.1", 8000), backlog=300), []
        print("ready")
        for _ in range(257):
            held.append(server.accept()[0])
            held[-1].sendall(b"x")
            held[-1].shutdown(socket.SHUT_WR)"""), "--publish", f"{port}:8000")
    wait_until(lambda: sandbox.stdout)
    *served, waiting = (cleanup.enter_context(socket.create_connection(("127.0.0.1", port), 30))
                        for _ in range(257))
    assert all(client.recv(1) == b"x" for client in served)
    assert not select.select([waiting], [], [], 0.2)[0]
    served[0].close()
    assert waiting.recv(1) == b"x"


def test_a_published_port_with_no_server_resets_and_a_taken_one_stops_the_launch(run):
    port = free_port()
    sandbox = run.start("echo ready; sleep 60", "--publish", port)
    wait_until(lambda: sandbox.stdout)
    with pytest.raises(ConnectionResetError):
        socket.create_connection(("127.0.0.1", port), timeout=30).recv(1)
    done = run("echo ran", "--publish", port)
    assert (done.returncode, done.stdout) == (125, "") and f"--publish {port}" in done.stderr
