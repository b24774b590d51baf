"""`yett ca`, and the certificates that a gateway presents."""
import hashlib
import pathlib
import ssl
import subprocess

import pytest

from harness import need, pki

LONG_NAME = ".".join(["x" * 63] * 3 + ["y" * 56, "test"])


def read(path):
    return pathlib.Path(path).read_text()


def test_ca_makes_one_authority_and_serve_signs_with_it(origin, serve, site, yett, tmp_path):
    state = tmp_path / "state"
    made = yett("ca", "--dir", state)
    assert (made.returncode, made.stdout) == (0, read(state / "ca.crt"))
    assert (state / "ca.key").stat().st_mode & 0o777 == 0o600

    origin("a.test")
    gateway = serve({"allow": ["a.test"], "gateway": {"ca": None, "state_dir": state}})
    wire = gateway.tls("a.test", ca_file=state / "ca.crt")
    assert wire.request("GET", "/", "a.test").status == 200
    assert yett("ca", "--policy", gateway.policy_path).stdout == made.stdout + read(site.ca.cert)
    fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(made.stdout)).hexdigest()
    summary = yett("ca", "--dir", state, "--info").stdout
    assert "/CN=yett CA" in summary and fingerprint in summary


def test_ca_defaults_to_the_state_directory_and_explains_mistakes(site, yett):
    assert yett("ca").stdout == read(site.home / ".local/state/yett/ca.crt")
    (site.home / ".local/state/yett/ca.crt").unlink()
    for arguments, words in [((), "ca.crt is missing"), (("x",), "--policy"),
                             (("--dir", "a", "--policy", "b"), "not both")]:
        done = yett("ca", *arguments)
        assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


@pytest.mark.parametrize("host", ["a_b.test", LONG_NAME, "127.0.1.9"], ids=lambda host: host[:9])
def test_openssl_verifies_a_leaf_strictly(serve, tmp_path, host):
    state = tmp_path / "state"
    gateway = serve({"allow": [f"https://{host}"], "gateway": {"ca": None, "state_dir": state}})
    leaf = gateway.tls(host, ca_file=state / "ca.crt").socket.getpeercert(binary_form=True)
    subprocess.run([need("openssl"), "verify", "-x509_strict", "-check_ss_sig", "-purpose",
                    "sslserver", "-CAfile", state / "ca.crt"], check=True, text=True,
                   input=ssl.DER_cert_to_PEM_cert(leaf))


def test_an_intermediate_is_rotated_in_with_overlap(origin, serve, yett, tmp_path):
    origin("a.test")
    gateway = serve({"allow": ["a.test"]})
    old = gateway.tls("a.test")
    root = pki.Authority(tmp_path / "root")
    middle = pki.Authority(tmp_path / "middle", parent=root)
    chain = tmp_path / "chain.crt"
    chain.write_text(read(middle.cert) + read(root.cert))

    gateway.reload({"allow": ["a.test"], "gateway": {"ca": {"also_trust": [root.cert]}}})
    both = tmp_path / "both.crt"
    both.write_text(yett("ca", "--policy", gateway.policy_path).stdout)
    gateway.tls("a.test", ca_file=both)

    gateway.reload({"allow": ["a.test"], "gateway": {"ca": {"cert": chain, "key": middle.key}}})
    gateway.tls("a.test", ca_file=both)
    gateway.tls("a.test", ca_file=root.cert)
    with pytest.raises(ssl.SSLCertVerificationError):
        gateway.tls("a.test")
    assert old.request("GET", "/", "a.test").status == 200
