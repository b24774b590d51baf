"""Servers that stand for the outside world. `names` is one host name or a list of them."""
import contextlib
import dataclasses
import http
import signal
import socket
import ssl
import threading
import traceback
import typing

from . import isolation
from .process import Server, need
from .wire import Wire


class Cut(ConnectionError):
    """Raised by a handler or a body's iterator to drop the connection there."""


@dataclasses.dataclass
class Reply:
    """The body is bytes, text, a dict or list (sent as JSON), or an iterator (sent in chunks)."""
    status: int = 200
    body: typing.Any = b""
    headers: typing.Any = None
    trailers: typing.Any = None

    def send(self, request):
        headers = self.headers
        if isinstance(self.body, (dict, list)) and not headers:
            headers = {"Content-Type": "application/json"}
        bodiless = request.method == "HEAD" or self.status in (101, 204, 304)
        phrase = {status.value: status.phrase for status in http.HTTPStatus}.get(self.status, "")
        request.wire.send_message(f"HTTP/1.1 {self.status} {phrase}", headers,
                                  None if bodiless else self.body, self.trailers)


def as_list(names):
    return [names] if isinstance(names, str) else list(names)


class RawOrigin:
    """Calls handler(wire) on a thread for each connection, and then closes it.

    `tls` is True for a certificate from the test CA, or an SSLContext. The port is 443 with TLS
    and 80 without, unless given. With `address`, it listens there and no policy is told of it.
    `connections` has the Wire of each connection accepted. A handler's exception fails the test,
    unless it only says that the peer went away.
    """

    def __init__(self, site, names, handler, tls=False, port=None, address=None):
        names = as_list(names)
        self.handler = handler
        self.context = site.ca.server_context(*names) if tls is True else tls
        self.address = address or site.address(*names)
        family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
        usual_port = 443 if tls else 80
        self._listener = socket.create_server(
            (self.address, usual_port if port is None else port), family=family, backlog=4096)
        self.port = self._listener.getsockname()[1]
        suffix = "" if self.port == usual_port else f":{self.port}"
        self.url = f"{'https' if tls else 'http'}://{names[0]}{suffix}"
        self.connections = []
        self._failures = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self.stop()
        assert not self._failures, self._failures[0]

    def stop(self):
        """Stops listening and drops every connection."""
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for wire in self.connections:
            with contextlib.suppress(OSError):
                wire.shutdown(socket.SHUT_RDWR)

    def forget(self):
        """Drops the record of what is past, so that a long test does not grow."""
        for wire in [wire for wire in self.connections if wire.socket.fileno() < 0]:
            self.connections.remove(wire)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                wire = Wire(self._listener.accept()[0])
                self.connections.append(wire)
                threading.Thread(target=self._serve, args=(wire,), daemon=True).start()

    def _serve(self, wire):
        with wire:
            try:
                if self.context:
                    wire.start_tls(self.context)
                wire.socket.settimeout(None)
                self.converse(wire)
            except (EOFError, ConnectionError, TimeoutError, ssl.SSLError):
                pass
            except Exception:
                self._failures.append(traceback.format_exc())

    def converse(self, wire):
        self.handler(wire)


class Origin(RawOrigin):
    """An HTTP/1.1 server with keep-alive. `requests` has every wire.Request that it saw.

    handler(request) returns a Reply, or None after using request.wire itself, which ends the
    connection. The default answers 200 "ok". With `streaming`, the handler is called before the
    body is read, and reads request.chunks() itself.
    """

    def __init__(self, site, names, handler=None, tls=True, streaming=False, **where):
        super().__init__(site, names, handler or (lambda _: Reply(200, "ok")), tls, **where)
        self.streaming = streaming
        self.requests = []

    def forget(self):
        super().forget()
        self.requests.clear()

    def converse(self, wire):
        while True:
            request = wire.read_request(body=False)
            self.requests.append(request)
            if not self.streaming:
                if request.headers.get("expect", "").lower() == "100-continue":
                    wire.send("HTTP/1.1 100 Continue\r\n\r\n")
                request.read_body()
            reply = self.handler(request)
            if reply is None:
                return
            reply.send(request)
            if request.version == "HTTP/1.0" or request.headers.get("connection") == "close":
                return


NGINX_CONFIG = """
daemon off;
master_process off;
pid {path}/pid;
events {{ worker_connections 16384; }}
http {{
    log_format seen '$request $status';
    access_log {path}/access.log seen;
    client_body_temp_path {path}/body; proxy_temp_path {path}/proxy;
    fastcgi_temp_path {path}/fastcgi; uwsgi_temp_path {path}/uwsgi; scgi_temp_path {path}/scgi;
    client_max_body_size 0;
    keepalive_requests 1000000;
    server {{
        listen {address}:80 backlog=4096;
        listen {address}:443 ssl {http2} backlog=4096;
        ssl_certificate {pair.cert};
        ssl_certificate_key {pair.key};
        ssl_protocols TLSv1.2 TLSv1.3;
        root {path}/root;
        {config}
    }}
}}
"""


class Nginx(Server):
    """Serves the files under `root` on ports 80 and 443. `config` goes in the server block."""

    def __init__(self, site, names, config="", http2=True):
        names = as_list(names)
        address = site.address(*names)
        self.path = isolation.user_directory(site.unique("nginx"))
        self.root = isolation.user_directory(self.path / "root")
        self.url = f"https://{names[0]}"
        (self.path / "nginx.conf").write_text(NGINX_CONFIG.format(
            path=self.path, address=address, pair=site.ca.issue(*names), config=config,
            http2="http2" if http2 else ""))
        argv = [need("nginx"), "-e", "stderr", "-p", self.path, "-c", self.path / "nginx.conf"]
        super().__init__(isolation.unprivileged(argv), port=443, address=address)

    def stop(self, number=signal.SIGKILL):
        """With no master process, nginx sleeps through a SIGTERM that comes while it is busy."""
        return super().stop(number)

    @property
    def requests(self):
        """A line for each finished request, such as "GET /a HTTP/2.0 200"."""
        return (self.path / "access.log").read_text().splitlines()
