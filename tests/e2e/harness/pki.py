"""Certificate authorities for tests."""
import collections
import datetime
import ipaddress
import itertools
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

Pair = collections.namedtuple("Pair", "cert key")  # Paths of PEM files.
DAY = datetime.timedelta(days=1)


def alternative_name(name):
    if "://" in name:
        return x509.UniformResourceIdentifier(name)
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def begin(common_name, key, days):
    now = datetime.datetime.now(datetime.timezone.utc)
    return (x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name[:64])]))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now + (min(days, 0) - 7) * DAY)
            .not_valid_after(now + days * DAY)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False))


class Authority:
    """A root, or with `parent` an intermediate. `cert` and `key` are the paths of its files."""

    def __init__(self, directory, parent=None):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self._serials = itertools.count()
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, directory.name)])
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        request = (begin(directory.name, self._key, 3650)
                   .add_extension(x509.BasicConstraints(True, None), True)
                   .add_extension(usage, True))
        self.cert, self.key = self._save("ca", (parent or self)._sign(request), self._key)

    def _sign(self, request):
        identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (request.issuer_name(self._name).add_extension(identifier, False)
                .sign(self._key, hashes.SHA256()))

    def _save(self, stem, certificate, key):
        pem = serialization.Encoding.PEM
        cert_path, key_path = self.directory / f"{stem}.crt", self.directory / f"{stem}.key"
        cert_path.write_bytes(certificate.public_bytes(pem))
        key_path.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8,
                                               serialization.NoEncryption()))
        return Pair(str(cert_path), str(key_path))

    def issue(self, *names, days=30):
        """A server or client leaf for host names, addresses or URIs; expired if days < 0."""
        key = ec.generate_private_key(ec.SECP256R1())
        request = begin(names[0], key, days).add_extension(
            x509.SubjectAlternativeName([alternative_name(name) for name in names]), False)
        return self._save(f"leaf{next(self._serials)}", self._sign(request), key)

    def server_context(self, *names, days=30, alpn=("http/1.1",)):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue(*names, days=days))
        context.set_alpn_protocols(list(alpn))
        return context


def client_context(ca_file, alpn=None):
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if alpn:
        context.set_alpn_protocols(list(alpn))
    return context
