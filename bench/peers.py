"""The programs under test. README.md says how to add one."""
from typing import NamedTuple


class Peer(NamedTuple):
    cmd: str               # Stays in the foreground. Split on spaces, then @NAMES@ expanded.
    conf: str = ""         # A template in conf/, rendered to @CONF@.
    connect: bool = False  # Proxies: reached through CONNECT.
    h2: bool = False       # Proxies: speaks HTTP/2 to clients.
    scrubs: bool = False   # Proxies: must mask the secret when the origin echoes it.


PROXIES = {
    "yett": Peer("yett serve --policy @CONF@", "yett.yaml", connect=True, h2=True, scrubs=True),
    "nginx": Peer("nginx -p @DIR@ -c @CONF@", "nginx.conf", h2=True),
    "haproxy": Peer("haproxy -db -f @CONF@", "haproxy.cfg", h2=True),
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

LAUNCHERS = {
    "bare": Peer("/bin/true"),
    "bwrap": Peer("bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev /bin/true"),
    "yett": Peer("yett run --allow @HOST@ -- /bin/true"),
    "runsc": Peer("runsc --root=@DIR@/runsc --network=none --ignore-cgroups do /bin/true"),
    "srt": Peer("srt --settings @CONF@ /bin/true", "srt.json"),
}
