"""Floor suite: what the cryptography alone costs, from `openssl speed`."""
from rig import PEER_CORE, Figures, Jobs, run


def speed(*options: object) -> list[str]:
    out = run("openssl", "speed", "-mr", "-seconds", 1, *options, core=PEER_CORE)
    return next(line for line in out.splitlines() if line.startswith("+F")).split(":")


def crypto() -> Figures:
    return {"aes128gcm_s_per_gb": 1e9 / float(speed("-bytes", 16384, "-evp", "aes-128-gcm")[3]),
            "p256_sign_us": 1e6 / float(speed("ecdsap256")[3]),
            "x25519_us": 1e6 / float(speed("ecdhx25519")[3])}


def jobs(_peer: None, _seconds: int) -> Jobs:
    return {"speed": crypto}
