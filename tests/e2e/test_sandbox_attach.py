"""What a supervisor does with its gateway's answers, from a gateway that the test plays."""
import json
import pathlib
import socket
import struct

import pytest

from harness import wait_until
from harness.sandboxes import caller_fixture

caller = caller_fixture()


class PlayedGateway:
    def __init__(self, cleanup, path, ca):
        self.flags, self._ca, self._cleanup = ["--gateway", path], ca, cleanup
        self._listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(path))
        self._listener.listen()
        self._listener.settimeout(30)
        path.chmod(0o777)
        self._audit = [cleanup.enter_context(end)
                       for end in socket.socketpair(type=socket.SOCK_SEQPACKET)]

    def send(self, message, raw=b"", fds=()):
        text = json.dumps(message).encode()
        socket.send_fds(self._control, [struct.pack("!3I", len(text), len(raw), len(fds)) + text +
                                        raw], fds)

    def receive(self, kind):
        while True:
            text, raw, _ = struct.unpack("!3I", self._control.recv(12, socket.MSG_WAITALL))
            message = json.loads(self._control.recv(text + raw, socket.MSG_WAITALL)[:text])
            if message["type"] == kind:
                return message

    def attach(self, hand_ins=b""):
        self._control = self._cleanup.enter_context(self._listener.accept()[0])
        self._control.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("2l", 30, 0))
        self.receive("attach")
        self.send({"type": "attached", "ca": self._ca, "env": {}, "hidden": [], "withheld": [],
                   "secret_files": {}}, hand_ins, [self._audit[0].fileno()])

    def detach(self):
        """Returns all that the supervisor recorded."""
        self.receive("detach")
        self.send({"type": "detached"})
        self._audit[0].shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: self._audit[1].recv(1 << 20), b"")).decode()


@pytest.fixture
def gateway(cleanup, tmp_path, ca):
    return PlayedGateway(cleanup, tmp_path / "control", pathlib.Path(ca.cert).read_text())


def test_leases_are_handed_in_as_variables_and_files(caller, gateway):
    sandbox = caller.start("echo $DB_USER; cat /run/secrets/db; stat -c ' %a' /run/secrets/db",
                           *gateway.flags, audit=False)
    gateway.attach(b"eDB_USER\0leased-user\0f/run/secrets/db\0leased-password\0")
    assert "leased" not in gateway.detach()
    assert (sandbox.wait(), sandbox.stdout) == (0, "leased-user\nleased-password 400\n")


def test_a_lease_is_never_written_to_the_host(run, gateway, tmp_path):
    sandbox = run.start("echo ran", *gateway.flags, "--rw", tmp_path, audit=False)
    gateway.attach(f"f{tmp_path}/lease\0leased\0".encode())
    gateway.detach()
    assert (sandbox.wait(), sandbox.stdout) == (125, "") and not (tmp_path / "lease").exists()


def test_a_gateway_that_fails_ends_the_sandbox_and_the_record_says_so(run, gateway):
    sandbox = run.start("echo ready; sleep 60", *gateway.flags, audit=False)
    gateway.attach()
    wait_until(lambda: sandbox.stdout)
    gateway.send({"type": "failed", "why": "the worker died"})
    assert json.loads(gateway.detach().splitlines()[-1])["cause"] == "gateway"
    assert sandbox.wait() == 125 and "the worker died" in sandbox.stderr
