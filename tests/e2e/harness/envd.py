"""Connect calls into a sandbox of `yett api`, made as E2B's Python SDK makes them."""
import base64
import json
import struct

from .api import ENVD_PORT


def envelope(message):
    body = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(body)) + body


def encoded(data):
    return base64.b64encode(data).decode()


class Envd:
    def __init__(self, service, box=None):
        self.service, self.box = service, box or service.create()

    def headers(self, extra=None, port=ENVD_PORT):
        return {"E2b-Sandbox-Id": self.box["sandboxID"], "E2b-Sandbox-Port": str(port),
                "X-Access-Token": self.box["envdAccessToken"], **(extra or {})}

    def send(self, *arguments, **options):
        return self.service.inside(self.box, *arguments, **options)

    def call(self, method, message=None):
        """The answer, or the error. `method` is such as Process/List."""
        return self.send("POST", self.path(method), message or {}).json

    @staticmethod
    def path(method):
        return f"/{method.split('/')[0].lower()}.{method}"

    def stream(self, method, *messages, headers=None):
        """Yields each message, and then the stream's last envelope."""
        connection = self.service.connect()
        try:
            connection.request("POST", self.path(method), b"".join(map(envelope, messages)),
                               self.headers({"Content-Type": "application/connect+json",
                                             **(headers or {})}))
            response = connection.getresponse()
            assert response.status == 200, response.read()
            while header := response.read(5):
                yield json.loads(response.read(struct.unpack(">BI", header)[1]))
        finally:
            connection.close()

    def start(self, script, headers=None, **options):
        """The pid, and the rest of the stream."""
        stream = self.stream("Process/Start", {
            "process": {"cmd": "/bin/sh", "args": ["-c", script]}, **options}, headers=headers)
        return next(stream)["event"]["start"]["pid"], stream

    def run(self, script):
        """The standard output of a script that must succeed."""
        output, end = collect(self.start(script, stdin=False)[1])
        assert end["exitCode"] == 0, (output, end)
        return output.decode()


def collect(stream):
    """All the output of a process, and its end."""
    *events, end, last = stream
    assert last == {}
    return (b"".join(base64.b64decode(data) for event in events
                     for data in event["event"].get("data", {}).values()), end["event"]["end"])
