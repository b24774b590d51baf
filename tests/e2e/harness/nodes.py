"""A fleet of `yett api`: nodes in network namespaces of their own, on a bridge in the test's.
Valkey, a registry, and HAProxy in front of the nodes listen on the bridge.

    def test_any_node_answers(fleet):
        one, two, three = fleet().nodes
        assert two.call("GET", f"/sandboxes/{one.create()['sandboxID']}").status == 200
"""
import base64
import contextlib
import http.client
import json
import pathlib
import re
import signal
import subprocess

from . import images, isolation, pki
from .api import DOMAIN, Api, Client
from .process import REPOSITORY, Server, need, run_yett, wait_until
from .site import merge

BRIDGE = "10.99.0.1"
API_PORT, PEER_PORT, ADMIN_PORT, STORE_PORT, REGISTRY_PORT = 3000, 3001, 9902, 6379, 5000
KEYS = {"A": "e2b_" + "a" * 40, "B": "e2b_" + "b" * 40}
FLEET_KEY, STORE_PASSWORD = "f" * 64, "store-password"
REGISTRY_LOGIN = base64.b64encode(b"yett:registry-password").decode()
REGISTRY_USERS = "yett:$2b$04$4OKNEZnnXnH2Tja90qJMgeOy7xYvHLfpeXS1jnVGjQ/JlAD8jMKEm\n"
VALKEY = f"{isolation.TOOLS}/valkey/bin"
HAPROXY = """
defaults
    timeout connect 2s
    timeout client 1h
    timeout server 1h
    # Otherwise a node that is slow to answer within `inter` counts as dead.
    timeout check 5s
    retries 3
    option redispatch 1
listen api
    balance roundrobin
    option httpchk GET /health
    # These, and `tcp-ut`, end the requests that were in flight to a node that has lost its power.
    # HAProxy 2.6 accepts `tcp-ut` in default-server, but applies it only from a server's own line.
    option srvtcpka
    srvtcpka-idle 2s
    srvtcpka-intvl 1s
    default-server check inter 200ms fall 2 rise 1
"""
ENDING_TLS = """    mode http
    bind 127.0.0.1:{port} ssl crt {pem} alpn h2,http/1.1
    http-request set-header X-Forwarded-Proto https
"""
PASSING_TLS = """    mode tcp
    bind 127.0.0.1:{port}
    # A check's handshake must fit in `inter`.
    default-server check-ssl verify none inter 10s
"""


def ip(*words, through=()):
    subprocess.run([*through, need("ip"), *map(str, words)], check=True)


def documented_acl():
    """The store's user, as docs/fleet.md gives it."""
    line = re.search(r"^user yett on .*", (REPOSITORY / "docs/fleet.md").read_text(), re.M)[0]
    return line.replace("PASSWORD", STORE_PASSWORD)


class Valkey(Server):
    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        (directory / "valkey.conf").write_text(
            f"bind {BRIDGE}\ndir {directory}\nappendonly yes\nappendfsync no\nsave ''\n"
            f"requirepass admin\n{documented_acl()}\n")
        super().__init__([need(f"{VALKEY}/valkey-server"), directory / "valkey.conf"],
                         port=STORE_PORT, address=BRIDGE)

    def command(self, *words):
        return subprocess.check_output(
            [f"{VALKEY}/valkey-cli", "-h", BRIDGE, "--no-auth-warning", "-a", "admin", *words],
            text=True).strip()


class Registry(Server):
    repository = f"{BRIDGE}:{REGISTRY_PORT}/yett/fleet"

    def __init__(self, site, directory):
        self.site = site
        directory.mkdir(exist_ok=True)
        cert, key = site.ca.issue(BRIDGE)
        (directory / "users").write_text(REGISTRY_USERS)
        (directory / "config.yml").write_text(json.dumps({
            "version": "0.1", "log": {"level": "error", "accesslog": {"disabled": True}},
            "http": {"addr": f"{BRIDGE}:{REGISTRY_PORT}", "tls": {"certificate": cert, "key": key}},
            "storage": {"filesystem": {"rootdirectory": directory}, "delete": {"enabled": True}},
            "auth": {"htpasswd": {"realm": "test", "path": directory / "users"}}}, default=str))
        super().__init__([need("docker-registry"), "serve", directory / "config.yml"],
                         port=REGISTRY_PORT, address=BRIDGE)

    def tags(self):
        with contextlib.closing(http.client.HTTPSConnection(
                BRIDGE, REGISTRY_PORT, context=pki.client_context(self.site.ca.cert))) as client:
            client.request("GET", "/v2/yett/fleet/tags/list",
                           headers={"Authorization": f"Basic {REGISTRY_LOGIN}"})
            return json.load(client.getresponse()).get("tags") or []


class Node(Api):
    def __init__(self, fleet, number, policy, env):
        self.host, self.link = f"10.99.0.{10 + number}", f"node{number}"
        self.is_dead = False
        holder = fleet.cleanup.enter_context(
            Server(["unshare", "--net", "sh", "-c", "echo in; exec sleep infinity"]))
        wait_until(lambda: holder.stdout, "a network namespace")
        self.launcher = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        ip("link", "add", self.link, "master", "fleet", "up", "type", "veth",
           "peer", "eth0", "netns", holder.pid)
        for words in ("link set lo up", f"address add {self.host}/24 dev eth0", "link set eth0 up"):
            ip(*words.split(), through=self.launcher)
        super().__init__(fleet.binary, fleet.site, policy, key=KEYS["A"], env=env, port=API_PORT,
                         root=fleet.root, tls=fleet.tls)

    def metrics(self):
        with contextlib.closing(http.client.HTTPConnection(self.host, ADMIN_PORT, 30)) as client:
            client.request("GET", "/metrics")
            lines = client.getresponse().read().decode().splitlines()
        return {name.removeprefix("yett_api_"): float(value)
                for name, value in (line.split() for line in lines if not line.startswith("#"))}

    def kill(self):
        """As if its power had failed: it sends nothing more, not even a reset."""
        self.is_dead = True
        ip("link", "set", self.link, "down")
        self.stop(signal.SIGKILL)

    def __exit__(self, *exception):
        # SIGTERM would wait for the sandboxes that the test has left.
        self.stop(signal.SIGINT)
        if self.is_dead:
            self.process.returncode = 0
        super().__exit__(*exception)


class Balancer(Server, Client):
    """Ends TLS for *.DOMAIN, and gives each request to the next node. If the nodes have TLS, it
    gives each connection to the next."""
    tls, key = True, KEYS["A"]

    def __init__(self, site, nodes, port=8443):
        self.site, self.variables = site, {"E2B_DOMAIN": f"{DOMAIN}:{port}"}
        pem, config = site.unique("front", ".pem"), site.unique("haproxy", ".cfg")
        pem.write_text("".join(pathlib.Path(path).read_text()
                               for path in site.ca.issue(f"*.{DOMAIN}", "127.0.0.1")))
        mode = PASSING_TLS if nodes[0].tls else ENDING_TLS
        config.write_text(HAPROXY + mode.format(port=port, pem=pem) + "".join(
            f"    server {node.link} {node.host}:{API_PORT} tcp-ut 5s\n" for node in nodes))
        super().__init__([need("haproxy"), "-db", "-f", config], port=port)


class Fleet(contextlib.AbstractContextManager):
    """`policy` is merged over one with the keys A and B. The nodes know each other."""

    def __init__(self, binary, site, policy=None, count=3, root=False, tls=False):
        self.binary, self.site, self.root, self.tls, self.nodes = binary, site, root, tls, []
        self.directory = site.unique("fleet")
        self.directory.mkdir()
        (self.directory / "auth.json").write_text(
            json.dumps({"auths": {f"{BRIDGE}:{REGISTRY_PORT}": {"auth": REGISTRY_LOGIN}}}))
        self.policy = merge({
            "gateway": {"store": {"url": f"redis://{BRIDGE}", "user": "yett",
                                  "password": {"env": "STORE_PASSWORD"}}},
            "api": {"domain": DOMAIN, "admin": f"0.0.0.0:{ADMIN_PORT}",
                    "keys": [{"name": name, "key": {"env": name}} for name in KEYS],
                    "fleet": {"listen": f"0.0.0.0:{PEER_PORT}", "keys": [{"env": "FLEET_KEY"}],
                              "registry": Registry.repository,
                              "login": self.directory / "auth.json"}}}, policy or {})
        with contextlib.ExitStack() as self.cleanup:
            self.cleanup.enter_context(isolation.fresh_namespaces())
            ip("link", "add", "fleet", "up", "type", "bridge")
            ip("address", "add", f"{BRIDGE}/24", "dev", "fleet")
            # Without this the bridge has the address of one of its ports, which may go down.
            ip("link", "set", "fleet", "address", "02:00:00:00:00:01")
            self.start_store()
            self.start_registry()
            for _ in range(count):
                self.add_node()
            self.await_nodes(*self.nodes)
            self.cleanup = self.cleanup.pop_all()

    def __exit__(self, *exception):
        return self.cleanup.__exit__(*exception)

    def start_store(self):
        self.store = self.cleanup.enter_context(Valkey(self.directory / "store"))

    def start_registry(self):
        self.registry = self.cleanup.enter_context(Registry(self.site, self.directory / "registry"))

    def add_node(self, changes=None, env=None):
        env = {**KEYS, "FLEET_KEY": FLEET_KEY, "STORE_PASSWORD": STORE_PASSWORD, **(env or {})}
        node = Node(self, len(self.nodes) + 1, merge(self.policy, changes or {}), env)
        self.nodes.append(self.cleanup.enter_context(node))
        return node

    def await_nodes(self, *nodes):
        """Until these are the fleet, to each of them."""
        wait_until(lambda: all((seen := node.metrics())["fleet_store_up"]
                               and seen["fleet_nodes"] == len(nodes) for node in nodes),
                   "the nodes to agree")

    def push(self, name, layers):
        """Puts an image in the registry."""
        layout = self.site.unique("layout")
        images.layout(layout, layers)
        policy = self.site.write_policy({})
        for words in ("import", layout, name), ("push", "--policy", policy, name):
            done = run_yett(self.binary, self.site, "image", *words, unprivileged=True,
                            env={"REGISTRY_AUTH_FILE": self.directory / "auth.json"})
            assert done.returncode == 0, done.stderr

    def balancer(self, *nodes):
        return self.cleanup.enter_context(Balancer(self.site, nodes or self.nodes))
