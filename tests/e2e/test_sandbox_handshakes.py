"""In a sandbox, connect() to an allowed tcp:// port succeeds only if the origin accepts."""
import socket

import pytest

from harness import need
from harness.sandboxes import python

CONNECT = python("""
    import socket, sys
    for _ in range(int(sys.argv[1])):
        try:
            with socket.socket() as connection:
                connection.settimeout(20)
                connection.connect(("db.test", 5432))
                print(connection.recv(99).decode())
        except ConnectionRefusedError:
            print("refused")""")
POLICY = {"allow": ["tcp://db.test:5432"]}


@pytest.mark.parametrize("runtime", ["native", "gvisor"])
def test_fifty_connects_to_a_closed_port_all_fail(run, site, runtime):
    if runtime == "gvisor":
        need("runsc")
    site.address("db.test")
    done = run([*CONNECT, "50"], "--runtime", runtime, policy=POLICY)
    assert done.stdout.split() == ["refused"] * 50
    assert done.audit.wait(type="tcp")["error"] == "connect_failed"


def test_an_open_port_gets_one_connection_for_each_connect(run, raw_origin):
    accepted = []

    def greet(wire):
        accepted.append(wire)
        wire.send(b"hello")

    raw_origin("db.test", greet, port=5432)
    done = run([*CONNECT, "20"], policy=POLICY)
    assert done.stdout.split() == ["hello"] * 20 and len(accepted) == 20


def test_a_client_that_gives_up_while_its_syn_is_held_leaves_nothing_open(run, site, cleanup):
    listener = cleanup.enter_context(socket.create_server((site.address("db.test"), 5432)))
    listener.settimeout(20)
    sandbox = run.start(python("""
        import socket, time
        address = socket.gethostbyname("db.test")
        with socket.socket() as connection:
            connection.setblocking(False)
            connection.connect_ex((address, 5432))
        time.sleep(60)"""), policy=POLICY)
    with listener.accept()[0] as connection:
        connection.settimeout(20)
        try:
            assert connection.recv(1) == b""
        except ConnectionResetError:
            pass
    assert sandbox.audit.wait(type="tcp")["bytes_up"] == 0
