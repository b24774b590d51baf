"""Answers to a sandbox's questions, from a person or a webhook."""
import json
import subprocess

from . import isolation
from .process import PATIENCE, wait_until
from .sandboxes import python
from .site import merge

SEND_ANSWER = python("""
    import json, socket, struct, sys
    text = json.dumps({"type": "answer", "id": sys.argv[2], "answer": sys.argv[3]}).encode()
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(sys.argv[1])
        control.sendall(struct.pack("!3I", len(text), 0, 0) + text)
        sys.exit(b'"done"' not in control.recv(999))""")


def refused_after_webhook_fails(gateway, policy, path):
    """Returns the reason on record. The timeout is made short only once the webhook has failed."""
    with gateway.tls("api.test") as wire:
        wire.send(f"GET {path} HTTP/1.1\r\nHost: api.test\r\n\r\n")
        reason = gateway.audit.wait(event="webhook_failed")["reason"]
        gateway.reload(merge(policy, {"gateway": {"approvals": {"timeout": "200ms"}}}))
        assert wire.read_response().status == 403
    gateway.audit.wait(type="answer", answer="timeout")
    return reason


class Person:
    """Sees the open questions of the only sandbox, and answers as `yett watch` does."""

    def __init__(self, yett):
        self.yett = lambda *arguments: yett(*arguments, unprivileged=True)

    def _listed(self):
        return (json.loads(self.yett("ps", "--json").stdout) or [{}])[0]

    def questions(self):
        return self._listed().get("questions", [])

    def next_question(self, count=1, timeout=PATIENCE):
        return wait_until(lambda: [one for one in self.questions() if one["count"] == count],
                          "a question", timeout)[0]

    def answer(self, question, word):
        argv = [*SEND_ANSWER, self._listed()["socket"], question["id"], word]
        return subprocess.run(isolation.unprivileged(argv)).returncode == 0
