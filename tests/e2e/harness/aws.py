"""Signature Version 4 as AWS checks it, written apart from yett's own, and a front for moto."""
import hashlib
import hmac
import re
import urllib.parse

from .origins import Reply
from .wire import Wire

AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), "
                           r"SignedHeaders=(\S+), Signature=([0-9a-f]{64})")
HOP_FIELDS = ("connection", "content-length", "transfer-encoding", "expect", "host")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def encode(text):
    return urllib.parse.quote(text, safe="")


class Signature:
    """The signature of a request that an origin received."""

    def __init__(self, request, keys):
        self.request = request
        found = AUTHORIZATION.fullmatch(request.headers["authorization"])
        self.key_id, self.scope, self.names, self.sent = found.groups()
        _, self.region, self.service, _ = self.scope.split("/")
        self._key = ("AWS4" + keys.get(self.key_id, "")).encode()
        for part in self.scope.split("/"):
            self._key = hmac.digest(self._key, part.encode(), "sha256")

    def sign(self, kind, *lines):
        head = ("AWS4-HMAC-SHA256" + kind, self.request.headers["x-amz-date"], self.scope)
        return hmac.digest(self._key, "\n".join(head + lines).encode(), "sha256").hex()

    def is_valid(self):
        request, names = self.request, self.names.split(";")
        path = request.path if self.service == "s3" else urllib.parse.quote(request.path)
        pairs = urllib.parse.parse_qsl(request.query, keep_blank_values=True)
        query = "&".join(map("=".join, sorted((encode(k), encode(v)) for k, v in pairs)))
        headers = "".join(f"{name}:{' '.join(','.join(request.headers.get_all(name)).split())}\n"
                          for name in names)
        payload = request.headers.get("x-amz-content-sha256") or sha256(request.body)
        canonical = "\n".join((request.method, path, query, headers, self.names, payload))
        required = {"host"} | {name.lower() for name, _ in request.headers
                               if name.lower().startswith("x-amz-")}
        honest = len(payload) != 64 or payload == sha256(request.body)
        return (honest and required <= set(names)
                and self.sent == self.sign("", sha256(canonical.encode())))

    def chunked_body(self, chunks, trailer=None):
        """What the body must be, for this data."""
        return signed_chunks(chunks, trailer, self.sent, self.sign)


def signed_chunks(chunks, trailer=None, previous="", sign=lambda *_: "0" * 64):
    body = b""
    for data in [*chunks, b""]:
        previous = sign("-PAYLOAD", previous, sha256(b""), sha256(data))
        body += b"%x;chunk-signature=%s\r\n%s" % (len(data), previous.encode(), data)
        body += b"\r\n" if data or not trailer else b""
    if trailer:
        signature = sign("-TRAILER", previous, sha256(trailer + b"\n"))
        body += b"%s\r\nx-amz-trailer-signature:%s\r\n\r\n" % (trailer, signature.encode())
    return body


class CheckingFront:
    """An origin's handler that passes on to moto only what is validly signed. moto checks nothing.

    `keys` maps key ids to secret keys, and grows by the sessions that STS issues. `signatures` has
    each one that passed.
    """

    def __init__(self, moto_port, keys):
        self.moto_port, self.keys = moto_port, dict(keys)
        self.tokens, self.signatures = {}, []

    def __call__(self, request):
        if b"Action=AssumeRoleWithWebIdentity" not in request.body[:100]:
            signature = Signature(request, self.keys)
            token = request.headers.get("x-amz-security-token")
            if not signature.is_valid() or token != self.tokens.get(signature.key_id):
                return Reply(403, "<Error><Code>SignatureDoesNotMatch</Code></Error>")
            self.signatures.append(signature)
        headers = [field for field in request.headers if field[0].lower() not in HOP_FIELDS]
        with Wire.connect("127.0.0.1", self.moto_port) as wire:
            answer = wire.request(request.method, request.target, f"127.0.0.1:{self.moto_port}",
                                  headers, request.body)
        self._learn(answer.body or b"")
        dropped = HOP_FIELDS if request.method != "HEAD" else ("connection",)
        return Reply(answer.status, answer.body,
                     [field for field in answer.headers if field[0].lower() not in dropped])

    def _learn(self, body):
        if b"<SessionToken>" in body[:8192]:
            key_id, key, token = (re.search(f"<{tag}>(.*?)<", body.decode())[1]
                                  for tag in ("AccessKeyId", "SecretAccessKey", "SessionToken"))
            self.keys[key_id], self.tokens[key_id] = key, token
