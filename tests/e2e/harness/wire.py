"""A socket with a read buffer, and HTTP/1 messages on it. Clients and origins both use it."""
import json
import socket
import ssl
import struct

from .process import PATIENCE

READ_BYTES = 256 * 1024


def to_bytes(data):
    if isinstance(data, (dict, list)):
        data = json.dumps(data)
    return data.encode() if isinstance(data, str) else data


def format_fields(fields):
    pairs = fields.items() if isinstance(fields, dict) else fields or ()
    return b"".join(to_bytes(name) + b": " + to_bytes(str(value)) + b"\r\n"
                    for name, value in pairs)


class Fields(list):
    """(name, value) pairs as they were sent, which can also be looked up by name in any case."""

    def get_all(self, name):
        return [value for key, value in self if key.lower() == name.lower()]

    def get(self, name, default=None):
        return ", ".join(self.get_all(name)) if name in self else default

    def __contains__(self, name):
        return bool(self.get_all(name))

    def __getitem__(self, name):
        if not isinstance(name, str):
            return super().__getitem__(name)
        if name not in self:
            raise KeyError(f"no {name} in {self}")
        return self.get(name)


class Message:
    """`head` is the raw head. `body` has no chunk framing, and is None until it is read."""

    def __init__(self, wire):
        self.wire = wire
        self.head = wire.read_until(b"\r\n\r\n")
        self.start_line, *lines = self.head[:-4].decode("latin-1").split("\r\n")
        self.headers = Fields(map(self._field, lines))
        self.trailers = Fields()
        self.body = None

    def __repr__(self):
        return f"<{self.start_line} {list(self.headers)} {(self.body or b'')[:600]}>"

    @staticmethod
    def _field(line):
        name, _, value = line.partition(":")
        return name, value.strip(" \t")

    def _unframed(self):
        return iter(())

    def chunks(self):
        """Yields the body as it arrives. Raises EOFError if it is cut short."""
        if "chunked" in self.headers.get("transfer-encoding", "").lower():
            while size := int(self.wire.read_until(b"\r\n").split(b";")[0], 16):
                yield self.wire.read_exactly(size)
                assert self.wire.read_exactly(2) == b"\r\n"
            while (line := self.wire.read_until(b"\r\n")) != b"\r\n":
                self.trailers.append(self._field(line[:-2].decode("latin-1")))
        elif "content-length" in self.headers:
            left = int(self.headers["content-length"])
            while left:
                if not (data := self.wire.read(min(left, READ_BYTES))):
                    raise EOFError(f"{left} bytes of the body are missing")
                left -= len(data)
                yield data
        else:
            yield from self._unframed()

    def read_body(self):
        self.body = b"".join(self.chunks())
        return self.body

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


class Request(Message):
    def __init__(self, wire):
        super().__init__(wire)
        self.method, self.target, self.version = self.start_line.split(" ")
        self.path, _, self.query = self.target.partition("?")


class Response(Message):
    def __init__(self, wire):
        super().__init__(wire)
        self.version, status = self.start_line.split(" ")[:2]
        self.status = int(status)

    def _unframed(self):
        return iter(self.wire.read, b"")

    @property
    def refused(self):
        """Whether yett made this response itself."""
        return self.headers.get("proxy-status", "").startswith("yett")


class Wire:
    """Reads raise EOFError where the peer closes too soon, and TimeoutError where it stalls."""

    def __init__(self, sock):
        self.socket = sock
        self.socket.settimeout(PATIENCE)
        self.on_close = lambda wire: None
        self._buffer = bytearray()
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @classmethod
    def connect(cls, address, port, source=None):
        return cls(socket.create_connection((address, port), PATIENCE, source and (source, 0)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start_tls(self, context, server_name=None):
        """Shakes hands, as the client if there is a server name."""
        assert not self._buffer, self._buffer
        self.socket = context.wrap_socket(self.socket, server_side=server_name is None,
                                          server_hostname=server_name)
        return self

    def send(self, data):
        self.socket.sendall(to_bytes(data))

    def send_chunk(self, data):
        data = to_bytes(data)
        self.send(b"%x\r\n%s\r\n" % (len(data), data))

    def send_message(self, start_line, headers, body=None, trailers=None):
        """A body that is an iterator is sent in chunks, each as soon as it is yielded."""
        head = to_bytes(start_line) + b"\r\n" + format_fields(headers)
        body = to_bytes(body)
        if body is None:
            self.send(head + b"\r\n")
        elif isinstance(body, bytes) and not trailers:
            if b"\r\ncontent-length:" not in head.lower():
                head += b"Content-Length: %d\r\n" % len(body)
            self.send(head + b"\r\n" + body)
        else:
            self.send(head + b"Transfer-Encoding: chunked\r\n\r\n")
            for piece in filter(None, [body] if isinstance(body, bytes) else body):
                self.send_chunk(piece)
            self.send(b"0\r\n" + format_fields(trailers) + b"\r\n")

    def _fill(self):
        data = self.socket.recv(READ_BYTES)
        self._buffer += data
        return bool(data)

    def read(self, most=READ_BYTES):
        """Whatever comes next, or b"" at the end."""
        if not self._buffer:
            self._fill()
        data = bytes(self._buffer[:most])
        del self._buffer[:most]
        return data

    def read_exactly(self, count):
        while len(self._buffer) < count:
            if not self._fill():
                raise EOFError(f"closed after {len(self._buffer)} of {count} bytes")
        return self.read(count) if count else b""

    def read_until(self, marker):
        while (at := self._buffer.find(marker)) < 0:
            if not self._fill():
                raise EOFError(f"closed before {marker!r}, after {bytes(self._buffer[:600])!r}")
        return self.read(at + len(marker))

    def read_all(self):
        return b"".join(iter(self.read, b""))

    def read_request(self, body=True):
        request = Request(self)
        if body:
            request.read_body()
        return request

    def read_response(self, body=True):
        """The next response, 1xx included. Pass body=False for HEAD, and to use .chunks()."""
        response = Response(self)
        if response.status < 200 or response.status in (204, 304):
            response.body = b""
        elif body:
            response.read_body()
        return response

    def request(self, method, target, host, headers=None, body=None, stream=False):
        """Sends a request and reads its final response; with `stream`, only the head."""
        fields = Fields(headers.items() if isinstance(headers, dict) else headers or ())
        if "host" not in fields:
            fields.insert(0, ("Host", host))
        self.send_message(f"{method} {target} HTTP/1.1", fields, body)
        while True:
            response = self.read_response(body=not stream and method != "HEAD")
            if response.status >= 200 or response.status == 101:
                return response

    def is_closed(self):
        """Waits for the peer's next move, and says whether that was to close."""
        try:
            return not self._buffer and not self._fill()
        except (ConnectionError, ssl.SSLError):
            return True

    def shutdown(self, how=socket.SHUT_WR):
        """Closes a direction of the TCP connection, beneath any TLS."""
        socket.socket.shutdown(self.socket, how)

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self):
        self.socket.close()
        self.on_close(self)
