"""The programs under test. README.md says how to add one."""
from typing import NamedTuple


class Peer(NamedTuple):
    cmd: str               # Stays in the foreground. Split on spaces, then @NAMES@ expanded.
    conf: str = ""         # A template in conf/, rendered to @CONF@.
    connect: bool = False  # Proxies: reached through CONNECT.
    h2: bool = False       # Proxies: speaks HTTP/2 to clients.
    h2_origin: bool = False  # Proxies: speaks HTTP/2 to an origin that offers it.
    scrubs: bool = False   # Proxies: must mask the secret when the origin echoes it.


PROXIES = {
    "yett": Peer("yett serve --policy @CONF@", "yett.yaml", connect=True, h2=True, h2_origin=True,
                 scrubs=True),
    "baseline": Peer("./baseline serve --policy @CONF@", "yett.yaml", connect=True, h2=True,
                     h2_origin=True, scrubs=True),
    "nginx": Peer("nginx -p @DIR@ -c @CONF@", "nginx.conf", h2=True),
    "haproxy": Peer("haproxy -db -f @CONF@", "haproxy.cfg", h2=True, h2_origin=True),
    "squid": Peer("squid -N -d1 -n peerbench -f @CONF@", "squid.conf", connect=True),
    "mitmproxy": Peer(
        "mitmdump -q -s @CONF@ --listen-host 127.0.0.1 -p @PORT@ --set confdir=@DIR@"
        " --set connection_strategy=lazy --set upstream_cert=false"
        " --set stream_large_bodies=64k --set ssl_verify_upstream_trusted_ca=@DIR@/ca.crt",
        "mitmproxy_addon.py", connect=True, h2=True),
}

RESOLVERS = {
    "yett": Peer("yett serve --policy @CONF@", "yett.yaml"),
    "unbound": Peer("unbound -d -c @CONF@", "unbound.conf"),
    "dnsmasq": Peer("dnsmasq -k -C @CONF@", "dnsmasq.conf"),
}

BWRAP = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev"

# The command to run is appended to each. Toolchains on the caller's PATH would add mounts that
# differ from one machine to the next.
LAUNCHERS = {
    "bwrap": Peer(BWRAP),
    "yett": Peer("yett run --no-toolchains --allow @HOST@ --"),
    "image": Peer("yett run --allow @HOST@ --image small --"),
    "baseline": Peer("./baseline run --allow @HOST@ --"),
    "runsc": Peer("runsc --root=@DIR@/runsc --network=none --ignore-cgroups do"),
    "srt": Peer("srt --settings @CONF@", "srt.json"),
}

# The same, with a way to the origin, and the file that has the CA which a client must trust.
NETWORKED = {
    LAUNCHERS["bwrap"]: (Peer(f"{BWRAP} --share-net"), "@DIR@/ca.crt"),
    LAUNCHERS["yett"]: (Peer("yett run --no-toolchains --policy @CONF@ --", "run.yaml"),
                        "/run/yett/trust/ca.pem"),
    LAUNCHERS["baseline"]: (Peer("./baseline run --policy @CONF@ --", "run.yaml"),
                            "/run/yett/trust/ca.pem"),
}
