"""Debian's docker-registry with a token server and a blob host, and a mock that can misbehave."""
import base64
import datetime
import json
import time
import urllib.parse

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from . import images
from .origins import Reply
from .process import free_port, need

USER, PASSWORD = "alice", "pass:word"
LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def encode(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Registry:
    """Anyone may pull from public/. All else needs the login. `host` has no TLS."""

    def __init__(self, site, origin, spawn):
        self.root = site.unique("registry")
        self.root.mkdir()
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._certificate = self._self_signed()
        (self.root / "token.crt").write_bytes(
            self._certificate.public_bytes(serialization.Encoding.PEM))
        local = {"tls": False, "port": 0}
        self.tokens = origin("127.0.0.1", self._issue, address="127.0.0.1", **local)
        self.blobs = origin("127.0.0.2", self._serve_blob, address="127.0.0.2", **local)
        port = free_port()
        self.host = f"127.0.0.1:{port}"
        (self.root / "config.yml").write_text(json.dumps({
            "version": "0.1", "log": {"level": "error"}, "http": {"addr": self.host},
            "storage": {"filesystem": {"rootdirectory": str(self.root)}},
            "middleware": {"storage": [
                {"name": "redirect", "options": {"baseurl": self.blobs.url}}]},
            "auth": {"token": {"realm": f"{self.tokens.url}/token", "service": "a registry",
                               "issuer": "test", "rootcertbundle": f"{self.root}/token.crt"}},
        }))
        spawn([need("docker-registry"), "serve", self.root / "config.yml"], port=port)

    def _self_signed(self):
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tokens")])
        now, day = datetime.datetime.now(), datetime.timedelta(days=1)
        return x509.CertificateBuilder(
            name, name, self._key.public_key(), 1, now - day, now + day
        ).add_extension(x509.BasicConstraints(True, None), True).sign(self._key, hashes.SHA256())

    def _issue(self, request):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(request.target).query)
        login = request.headers.get("authorization")
        if login not in (None, f"Basic {LOGIN}"):
            return Reply(401, {"errors": [{"message": "wrong password"}]})
        access = [{"type": kind, "name": name, "actions": actions.split(",") if login else ["pull"]}
                  for kind, name, actions in (scope.split(":") for scope in query.get("scope", []))
                  if login or name.startswith("public/")]
        der = self._certificate.public_bytes(serialization.Encoding.DER)
        now = int(time.time())
        signed = ".".join(map(encode, (
            {"alg": "ES256", "typ": "JWT", "x5c": [base64.b64encode(der).decode()]},
            {"iss": "test", "aud": query["service"][0], "nbf": now - 60, "exp": now + 600,
             "access": access})))
        pair = utils.decode_dss_signature(
            self._key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
        signature = b"".join(number.to_bytes(32, "big") for number in pair)
        return Reply(200, {"token": f"{signed}.{encode(signature)}"})

    def _serve_blob(self, request):
        return Reply(200, (self.root / request.target.lstrip("/")).read_bytes())


class MockRegistry:
    """Serves `blobs` by digest or tag, over TLS. `intercept(request)` may answer instead."""

    def __init__(self, origin, name="registry.test", **where):
        self.blobs = {}
        self.intercept = lambda request: None
        self.origin = origin(name, self._answer, **where)

    def add(self, tag, layers, settings=None, **config):
        """Returns the manifest, which is served as it is when the request comes."""
        self.blobs[tag] = images.manifest(self.blobs, layers, settings, **config)
        return self.blobs[tag]

    def content(self, request):
        found = self.blobs.get(request.target.rsplit("/", 1)[1])
        return Reply(404) if found is None else Reply(200, found)

    def _answer(self, request):
        return self.intercept(request) or self.content(request)
