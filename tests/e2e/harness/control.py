"""A client of the gateway's control socket that stands in for a launcher."""
import json
import os
import socket
import struct

from .process import PATIENCE


class Control:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, type, sockets=(), **members):
        text = json.dumps({"type": type, **members}).encode()
        frame = struct.pack("!III", len(text), 0, len(sockets)) + text
        socket.send_fds(self.socket, [frame], [one.fileno() for one in sockets])

    def receive(self):
        """The next message, or None at the end."""
        header, descriptors, _, _ = socket.recv_fds(self.socket, 12, 16)
        for descriptor in descriptors:
            os.close(descriptor)
        if not header:
            return None
        text_length, bytes_length, _ = struct.unpack("!III", header)
        rest = b""
        while len(rest) < text_length + bytes_length:
            piece = self.socket.recv(text_length + bytes_length - len(rest))
            assert piece, "the message was cut short"
            rest += piece
        return json.loads(rest[:text_length])

    def ask(self, type, **members):
        self.send(type, **members)
        return self.receive()

    def attach(self, id, policy=""):
        """Hands a capture listener in. `welcome` is the answer, and the port is returned."""
        self.welcome = self.ask("attach", id=id, policy=policy, bandwidth=0)
        assert self.welcome["type"] == "attached", self.welcome
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.send("sockets", [listener], kinds=["capture"])
            return listener.getsockname()[1]
