"""The code interpreter's HTTP service, which runs inside a sandbox.

Each context is a kernel: a process that runs cells one at a time and keeps their state. A kernel
reads requests from one pipe and writes events to another, each a line of JSON, and ends every cell
with the event `end_of_execution`. Its own output is read from two more pipes, so that what its
child processes print is reported too.

It uses only the standard library of Python 3.8.
"""
from __future__ import annotations

import codecs
import contextlib
import errno
import fcntl
import http.server
import json
import os
import select
import shutil
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import termios
import threading
import time
import uuid
from typing import Any, Callable, Dict, Iterator

SOURCES: Dict[str, str] = globals().get("SOURCES", {})  # This folder's files, from the service.

PORT = 49999
MOST_CONTEXTS = 64
REQUEST_BYTES = 64 * 1024 * 1024
READ_BYTES = 64 * 1024
INTERRUPT_SECONDS = 5  # A kernel that has not obeyed an interrupt by then is restarted.
DEFAULT_CONTEXT = "default"
LANGUAGES = {"python": "python", "bash": "bash", "javascript": "javascript", "js": "javascript"}
# A kernel's source is in a variable, which keeps `ps` readable. Python's imports its own modules
# before the working directory is searched, so that a file such as json.py cannot break it.
KERNELS = {
    "python": ("kernel.py", [sys.executable, "-c", "import os, sys; sys.path = list(filter(None, "
                             "sys.path)); exec(os.environ.pop('KERNEL_SOURCE'))"]),
    "bash": ("kernel.bash", ["bash", "-c", 'eval "$KERNEL_SOURCE"']),
    "javascript": ("kernel.js", ["node", "-e", "eval(process.env.KERNEL_SOURCE)"]),
}

Event = Dict[str, Any]


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def error_event(name: str, value: str) -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": f"{name}: {value}"}


def kernel_command(language: str) -> list[str]:
    program, *arguments = KERNELS[language][1]
    path = shutil.which(program)
    if not path:
        raise Refusal(400, f"{language} needs `{program}`, which this sandbox does not have")
    return [path, *arguments]


def encode_request(language: str, code: str, variables: dict[str, str]) -> bytes:
    if language != "bash":
        return json.dumps({"code": code, "env": variables}).encode() + b"\n"
    words = [f"{name}={value}" for name, value in variables.items()] + ["", code]
    return "".join(word.replace("\0", "") + "\0" for word in words).encode(errors="replace")


class Kernel:
    def __init__(self, language: str, cwd: str) -> None:
        command = kernel_command(language)
        their_requests, requests = os.pipe()
        events, their_events = os.pipe()
        self.requests = open(requests, "wb")
        self.events = open(events, "rb", buffering=0)
        try:
            self.process = subprocess.Popen(
                command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                stderr=subprocess.PIPE, pass_fds=(their_requests, their_events),
                start_new_session=True,
                env={**os.environ, "KERNEL_SOURCE": SOURCES[KERNELS[language][0]],
                     "KERNEL_FDS": f"{their_requests} {their_events}"})
        except OSError as error:
            raise Refusal(400, f"cannot start {language} in {cwd}: {error.strerror}") from error
        finally:
            os.close(their_requests)
            os.close(their_events)
        assert self.process.stdout and self.process.stderr
        decoder = codecs.getincrementaldecoder("utf-8")
        self.outputs = {self.process.stdout.fileno(): ("stdout", decoder("replace")),
                        self.process.stderr.fileno(): ("stderr", decoder("replace"))}
        self.partial_line = bytearray()

    def send_signal(self, number: int) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, number)

    def stop(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.process.wait()

    def read_output(self, fd: int, most: int) -> Iterator[Event]:
        name, decoder = self.outputs[fd]
        data = os.read(fd, most)
        if not data:
            del self.outputs[fd]
        text = decoder.decode(data)
        if text:
            yield {"type": name, "text": text, "timestamp": time.time_ns()}

    def drain_outputs(self) -> Iterator[Event]:
        """Takes only what is there now, since a background job may never stop writing."""
        for fd in list(self.outputs):
            waiting = struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, b"\0" * 4))[0]
            if waiting:
                yield from self.read_output(fd, waiting)

    def read_events(self) -> Iterator[Event]:
        data = self.events.read(READ_BYTES)
        if not data:
            raise EOFError
        self.partial_line += data
        if b"\n" in data:
            *lines, self.partial_line = self.partial_line.split(b"\n")
            yield from self.drain_outputs()
            yield from map(json.loads, lines)

    def run(self, request: bytes, client: socket.socket) -> Iterator[Event]:
        """Raises EOFError if the kernel ends. If the client leaves, the cell is interrupted.

        The client sends nothing meanwhile, so its socket is readable only when it has left.
        """
        self.requests.write(request)
        self.requests.flush()
        kill_at, interrupt_at = None, 0.0
        while True:
            waited = select.poll()
            for fd in [self.events.fileno(), *self.outputs]:
                waited.register(fd, select.POLLIN)
            if kill_at is None:
                waited.register(client, select.POLLIN)
            ready = dict(waited.poll(1000))
            for fd in ready.keys() & self.outputs.keys():
                yield from self.read_output(fd, READ_BYTES)
            if self.events.fileno() in ready:
                for event in self.read_events():
                    if event["type"] == "end_of_execution":
                        return
                    yield event
            elif self.process.poll() is not None:
                raise EOFError
            now = time.monotonic()
            if client.fileno() in ready:
                kill_at = now + INTERRUPT_SECONDS
            if kill_at is not None and now > kill_at:
                raise EOFError
            # The signal is lost if the cell has not begun, or if bash is starting a program. So it
            # is repeated, and each kernel acts on it once in a cell.
            if kill_at is not None and now >= interrupt_at:
                self.send_signal(signal.SIGINT)
                interrupt_at = now + 1


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self.running = threading.Lock()
        self.removed = False
        self.count = 0
        self.kernel = Kernel(language, cwd)

    def describe(self) -> Event:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def execute(self, code: str, variables: dict[str, str],
                client: socket.socket) -> Iterator[Event]:
        with self.running:
            left = select.poll()
            left.register(client, select.POLLIN)
            if left.poll(0):
                return
            if self.removed:
                raise Refusal(404, f"Context {self.id} not found")
            if self.kernel.process.poll() is not None:
                self.kernel, self.count = Kernel(self.language, self.cwd), 0
            self.count += 1
            yield {"type": "number_of_executions", "execution_count": self.count}
            try:
                yield from self.kernel.run(encode_request(self.language, code, variables), client)
            except (EOFError, OSError, ValueError):
                self.kernel.stop()
                yield from self.kernel.drain_outputs()
                status = self.kernel.process.returncode
                how = f"exited with {status}" if status >= 0 else f"was killed by signal {-status}"
                yield error_event("ContextEnded", f"the context's process {how}; its state is lost")


class Contexts:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.by_id: dict[str, Context] = {}
        self.defaults: dict[str, str] = {}

    def create(self, language: str, cwd: str | None) -> Context:
        with self.lock:
            if len(self.by_id) >= MOST_CONTEXTS:
                raise Refusal(429, f"the sandbox already has {MOST_CONTEXTS} contexts; remove one")
            context = Context(language, os.path.abspath(cwd or "."))
            self.by_id[context.id] = context
            return context

    def default(self, language: str) -> Context:
        with self.lock:
            if self.defaults.get(language) not in self.by_id:
                self.defaults[language] = self.create(language, None).id
            return self.by_id[self.defaults[language]]

    def find(self, name: str) -> Context:
        context = self.default("python") if name == DEFAULT_CONTEXT else self.by_id.get(name)
        if not context:
            raise Refusal(404, f"Context {name} not found")
        return context

    def remove(self, name: str) -> None:
        with self.lock:
            context = self.by_id.pop(self.find(name).id)
        context.removed = True
        context.kernel.stop()

    def describe(self) -> list[Event]:
        with self.lock:
            self.default("python")
            return [context.describe() for context in self.by_id.values()]


def member(request: Event, name: str, kind: type) -> Any:
    value = request.get(name)
    if value is not None and not isinstance(value, kind):
        raise Refusal(400, f"`{name}` must be {'a string' if kind is str else 'an object'}")
    return value


def language_of(request: Event) -> str:
    name = member(request, "language", str) or "python"
    if name.lower() not in LANGUAGES:
        raise Refusal(400, f"yett runs python, bash and javascript, but not {name}")
    return LANGUAGES[name.lower()]


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    contexts = Contexts()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def read_body(self) -> bytes:
        chunked = "chunked" in self.headers.get("Transfer-Encoding", "")
        body = bytearray()
        while True:
            size = (int(self.rfile.readline().split(b";")[0], 16) if chunked
                    else int(self.headers.get("Content-Length", 0)))
            if not 0 <= size <= REQUEST_BYTES - len(body):
                raise Refusal(413, f"the request is over the limit of {REQUEST_BYTES} bytes")
            body += self.rfile.read(size)
            if chunked:
                self.rfile.readline()
            if not chunked or not size:
                return bytes(body)

    def read_request(self) -> Event:
        try:
            request = json.loads(self.read_body() or b"{}")
        except ValueError as error:
            raise Refusal(400, f"the request is not JSON: {error}") from error
        if not isinstance(request, dict):
            raise Refusal(400, "the request must be a JSON object")
        return request

    def reply(self, value: Any, status: int = 200, reason: str | None = None) -> None:
        body = json.dumps(value).encode()
        self.send_response(status, reason)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def write(self, data: bytes) -> None:
        """A cell is followed to its end even if its client has left."""
        with contextlib.suppress(OSError):
            self.wfile.write(data)

    def send_event(self, event: Event) -> None:
        line = json.dumps(event).encode() + b"\n"
        self.write(b"%x\r\n%s\r\n" % (len(line), line))

    def execute(self, request: Event) -> None:
        code, name = member(request, "code", str), member(request, "context_id", str)
        variables = member(request, "env_vars", dict) or {}
        if code is None:
            raise Refusal(400, "the request needs `code`")
        if name and request.get("language"):
            raise Refusal(400, "Only one of context_id or language can be provided")
        if not all(key and "=" not in key and isinstance(value, str) and "\0" not in key + value
                   for key, value in variables.items()):
            raise Refusal(400, "`env_vars` must map names without '=' to strings")
        context = self.contexts.find(name) if name else self.contexts.default(language_of(request))
        self.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\n"
                   b"Transfer-Encoding: chunked\r\n\r\n")
        try:
            for event in context.execute(code, variables, self.connection):
                self.send_event(event)
        except Refusal as refusal:
            self.send_event(error_event("ContextEnded", str(refusal)))
        self.send_event({"type": "end_of_execution"})
        self.write(b"0\r\n\r\n")

    def route(self, request: Event) -> None:
        contexts = self.contexts
        path = self.path.split("?")[0].strip("/").split("/")
        name = ""
        if path[0] == "contexts" and len(path) > 1:
            name, path[1] = path[1], "*"
        routes: dict[str, Callable[[], Any]] = {
            "GET health": lambda: "OK",
            "GET contexts": contexts.describe,
            "POST contexts": lambda: contexts.create(
                language_of(request), member(request, "cwd", str)).describe(),
            "DELETE contexts/*": lambda: contexts.remove(name),
            # The next cell starts another kernel.
            "POST contexts/*/restart": lambda: contexts.find(name).kernel.stop(),
        }
        key = f"{self.command} {'/'.join(path)}"
        if key == "POST execute":
            self.execute(request)
        elif key in routes:
            self.reply(routes[key]())
        else:
            raise Refusal(404, f"the code interpreter has no route {self.command} {self.path}")

    def serve(self) -> None:
        try:
            self.route(self.read_request())
        except Refusal as refusal:
            self.close_connection = True
            # The JavaScript SDK shows only the reason phrase.
            reason = str(refusal).encode("unicode_escape").decode()[:200]
            self.reply({"code": refusal.status, "message": str(refusal)}, refusal.status, reason)

    do_GET = do_POST = do_DELETE = serve


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


if __name__ == "__main__":
    try:
        server = Server(("127.0.0.1", PORT), Handler)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        # A request that found the port closed has started this one, while another was starting.
        print("ready", flush=True)
        sys.exit()
    with server:
        print("ready", flush=True)
        server.serve_forever()
