"""A DNS server for the gateway to ask, and dig."""
import collections
import re
import socket
import struct
import subprocess
import threading

from .process import PATIENCE, need

Answer = collections.namedtuple("Answer", "status records text")


def dig(*arguments):
    text = subprocess.run([need("dig"), "-r", "+tries=1", f"+time={PATIENCE:.0f}",
                           *map(str, arguments)], capture_output=True, text=True).stdout
    return parse_dig(text)


def parse_dig(text):
    status = re.search(r"status: (\w+)", text)
    assert status, text
    return Answer(status[1], re.findall(r"^[^;\s]\S*\s+\d+\s+IN\s+\w+\s+(\S+)$", text, re.M), text)


def query(name, number=0):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack("!6H", number, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"


class Resolver:
    """Answers from `addresses` (name to IPv4 address) while `answering` is set, and holds its
    answers back while it is not. `asked` has the name of each A query."""

    def __init__(self, addresses, ttl=60):
        self.addresses, self.ttl, self.asked = dict(addresses), ttl, []
        self.answering = threading.Event()
        self.answering.set()
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.endpoint = "%s:%d" % self._socket.getsockname()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self._thread.is_alive():
            self._socket.sendto(b"", self._socket.getsockname())
            self.answering.set()
            self._thread.join()
        self._socket.close()

    def _serve(self):
        while (received := self._socket.recvfrom(512))[0]:
            self.answering.wait()
            self._socket.sendto(self._answer(received[0]), received[1])

    def _answer(self, message):
        labels, at = [], 12
        while message[at]:
            labels.append(message[at + 1:at + 1 + message[at]].decode())
            at += 1 + message[at]
        name, wants_a = ".".join(labels), message[at + 1:at + 3] == b"\0\1"
        if wants_a:
            self.asked.append(name)
        address, record = self.addresses.get(name), b""
        if address and wants_a:
            record = struct.pack("!3HIH", 0xc00c, 1, 1, self.ttl, 4) + socket.inet_aton(address)
        header = struct.pack("!5H", 0x8180 if address else 0x8183, 1, bool(record), 0, 0)
        return message[:2] + header + message[12:at + 5] + record
