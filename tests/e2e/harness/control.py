"""A client of the gateway's control socket that stands in for a launcher."""
import json
import socket
import struct
import subprocess

from . import dns, pki
from .process import PATIENCE, need
from .wire import Wire

SYNTHETIC_RANGE = "198.18.0.0/15"


class Control:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))
        self.bytes, self.files = b"", []  # Of the latest message.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        self._close_files()

    def _close_files(self):
        while self.files:
            self.files.pop().close()

    def send(self, type, sockets=(), data=b"", **members):
        text = json.dumps({"type": type, **members}).encode()
        frame = struct.pack("!III", len(text), len(data), len(sockets)) + text + data
        socket.send_fds(self.socket, [frame], [one.fileno() for one in sockets])

    def receive(self):
        """The next message, or None at the end."""
        header, descriptors, _, _ = socket.recv_fds(self.socket, 12, 16)
        self._close_files()
        self.files = [open(descriptor, "rb", buffering=0) for descriptor in descriptors]
        if not header:
            return None
        text_length, bytes_length, _ = struct.unpack("!III", header)
        rest = b""
        while len(rest) < text_length + bytes_length:
            piece = self.socket.recv(text_length + bytes_length - len(rest))
            assert piece, "the message was cut short"
            rest += piece
        self.bytes = rest[text_length:]
        return json.loads(rest[:text_length])

    def ask(self, type, **members):
        self.send(type, **members)
        return self.receive()

    def attach(self, id, policy=""):
        """Hands a capture listener in. Sets `attach_reply`, and returns the port."""
        self.attach_reply = self.ask("attach", id=id, policy=policy, bandwidth=0)
        assert self.attach_reply["type"] == "attached", self.attach_reply
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.send("sockets", [listener], kinds=["capture"])
            return listener.getsockname()[1]


class Attached:
    """A resumable sandbox with no processes: the test is its supervisor, and makes its requests.

    It captures the synthetic addresses of the test's network, so use `private_network`.
    """

    def __init__(self, gateway, id="job", policy=""):
        self.terms = {"id": id, "policy": policy, "bandwidth": 0, "resumable": True}
        self.state, self.saved_rules, self.control, self.addresses = [], b"", None, {}
        self.capture = socket.create_server(("127.0.0.1", 0))
        port = self.capture.getsockname()[1]
        rules = f"""table ip capture {{ chain out {{ type nat hook output priority -100;
            ip daddr {SYNTHETIC_RANGE} ip protocol tcp redirect to :{port}; }}; }}"""
        subprocess.run([need("nft"), "-f", "-"], input=rules, text=True, check=True)
        subprocess.run([need("ip"), "route", "add", "local", SYNTHETIC_RANGE, "dev", "lo"],
                       check=True)
        self.dns = socket.socket(type=socket.SOCK_DGRAM)
        self.dns.bind(("127.0.0.1", 0))
        self.attach(gateway)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.control.__exit__()
        for held in (self.capture, self.dns, *self.state):
            held.close()

    def attach(self, gateway):
        if self.control:
            self.control.__exit__()
        self.control, self.ca_file = Control(gateway.control), gateway.ca_file
        self.attach_reply = self.control.ask("attach", sockets=self.state, data=self.saved_rules,
                                             resuming=bool(self.state), **self.terms)
        assert self.attach_reply["type"] == "attached", self.attach_reply
        if not self.state:
            self.state, self.control.files = self.control.files[1:], self.control.files[:1]
        self.control.send("sockets", [self.capture, self.dns], kinds=["capture", "dns_udp"])

    def try_change(self, **members):
        """The gateway's reason for refusing the change, or None."""
        answer = self.control.ask("rules", **members)
        if answer["type"] == "rules_refused":
            return answer["why"]
        assert answer == {"type": "rules_changed"}
        self.saved_rules = self.control.bytes

    def try_allow(self, rule, for_ms=0):
        return self.try_change(op="allow", rule=rule, for_ms=for_ms, by="tester")

    def allow(self, rule, for_ms=0):
        assert self.try_allow(rule, for_ms) is None

    def deny(self, rule, for_ms=0):
        assert self.try_change(op="deny", rule=rule, for_ms=for_ms, by="tester") is None

    def narrow(self, allow=(), deny=(), internet=True):
        assert self.try_change(op="narrow", allow=allow, deny=deny, internet=internet) is None

    def look_up(self, name):
        """Whether the name resolves. Its address is kept, as a client's cache would."""
        answer = dns.dig("@127.0.0.1", "-p", self.dns.getsockname()[1], name)
        if answer.records:
            self.addresses[name] = answer.records[0]
        return bool(answer.records)

    def connect(self, name, port=80, tls=False):
        assert name in self.addresses or self.look_up(name)
        wire = Wire.connect(self.addresses[name], port)
        return wire.start_tls(pki.client_context(self.ca_file), name) if tls else wire

    def request(self, name, path="/", method="GET", body=None, tls=False):
        with self.connect(name, 443 if tls else 80, tls) as wire:
            return wire.request(method, path, name, body=body)

    def status(self, name, *arguments, **options):
        """None if the name has never resolved."""
        if name in self.addresses or self.look_up(name):
            return self.request(name, *arguments, **options).status
