"""Runs its arguments in a new sandbox of `yett api`. It speaks the wire format, to need no SDK."""
import base64
import json
import os
import struct
import sys
import urllib.request


def send(method: str, path: str, body: bytes, headers: dict[str, str]) -> bytes:
    print(method, path, flush=True)
    request = urllib.request.Request(os.environ["E2B_API_URL"] + path, body, headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return bytes(response.read())


def run(sandbox: dict[str, str], command: list[str]) -> int:
    message = json.dumps({"process": {"cmd": command[0], "args": command[1:]}}).encode()
    stream = send("POST", "/process.Process/Start", struct.pack(">BI", 0, len(message)) + message, {
        "Content-Type": "application/connect+json", "E2b-Sandbox-Id": sandbox["sandboxID"],
        "X-Access-Token": sandbox["envdAccessToken"]})
    while stream:
        end = 5 + struct.unpack_from(">I", stream, 1)[0]
        event, stream = json.loads(stream[5:end]).get("event", {}), stream[end:]
        for output in event.get("data", {}).values():
            print(base64.b64decode(output).decode(), end="")
        if "end" in event:
            return int(event["end"].get("exitCode", 0))
    return 1


key = {"X-API-Key": os.environ["E2B_API_KEY"]}
created = json.loads(send("POST", "/sandboxes", b'{"templateID": "base"}', key))
try:
    sys.exit(run(created, sys.argv[1:]))
finally:
    send("DELETE", "/sandboxes/" + created["sandboxID"], b"", key)
