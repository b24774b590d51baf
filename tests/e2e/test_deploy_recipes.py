"""The recipes in deploy/ start in the surroundings that they are written for."""
import subprocess

import machine
import pytest
import yaml

from harness import REPOSITORY, Reply, isolation, need, pki, wait_until
from harness.dns import Resolver
from harness.secrets import injected, policy_for
from harness.tokens import write_key

pytestmark = pytest.mark.usefixtures("private_network")
DEPLOY = REPOSITORY / "deploy"
DOMAIN = "agents.svc.cluster.test"


@pytest.fixture
def cluster_dns(cleanup, tmp_path, private_network):
    """A pod's resolv.conf, and the server that `upstream` names."""
    isolation.cover("/etc/resolv.conf", tmp_path,
                    f"search other.test {DOMAIN}\nnameserver 127.0.0.1\noptions ndots:5\n")
    resolver = cleanup.enter_context(Resolver({}))
    resolver.upstream = {"resolvers": [resolver.endpoint]}
    return resolver


def test_the_fleet_finds_its_store_by_a_short_name(cluster_dns, serve, spawn, tmp_path):
    keys = isolation.user_directory(tmp_path / "keys")
    for name in ("token.key", "openai.key"):
        write_key(keys / name)
    (keys / "store.key").write_text("password\n")
    cluster_dns.addresses[f"valkey.{DOMAIN}"] = "127.0.0.1"
    spawn([need("redis-server"), "--bind", "127.0.0.1", "--dir", tmp_path, "--requirepass",
           "password"], port=6379)
    recipe = (DEPLOY / "kubernetes/fleet/policy.yaml").read_text()
    policy = yaml.safe_load(recipe.replace("/keys/", f"{keys}/"))
    ca = pki.Authority(tmp_path / "fleet-ca")
    del policy["gateway"]["listen"]
    policy["gateway"].update(ca={"cert": ca.cert, "key": ca.key}, upstream=cluster_dns.upstream)
    gateway = serve(policy)
    wait_until(lambda: gateway.connect("admin").request("GET", "/readyz", "admin").status == 200)


def test_a_secret_backend_is_found_by_a_short_name(cluster_dns, origin, serve, site):
    api = origin("api.test")
    origin("login.agents", lambda _: Reply(200, {"access_token": "t0ken", "expires_in": 3600}))
    cluster_dns.addresses[f"login.agents.{DOMAIN}"] = site.hosts.pop("login.agents")
    policy = policy_for({"oauth2": {"token_url": "https://login.agents/", "client_id": "id",
                                    "client_secret": {"env": "CLIENT"}}})
    gateway = serve({**policy, "gateway": {"upstream": cluster_dns.upstream}}, env={"CLIENT": "s"})
    assert injected(gateway, api) == "t0ken"
    assert cluster_dns.asked == ["login.agents.other.test", f"login.agents.{DOMAIN}"]


def test_a_sandboxs_name_never_gets_the_search_list(cluster_dns, origin, serve, site):
    database = origin("db.prod")
    cluster_dns.addresses[f"db.prod.{DOMAIN}"] = site.hosts.pop("db.prod")
    gateway = serve({"allow": ["db.prod"], "gateway": {"upstream": cluster_dns.upstream}})
    assert gateway.get("https://db.prod/").status == 502
    assert (cluster_dns.asked, database.requests) == (["db.prod"], [])


def test_the_sidecar_takes_a_key_that_was_a_file(origin, serve):
    api = origin("api.openai.com")
    policy = yaml.safe_load((DEPLOY / "kubernetes/sidecar/policy.yaml").read_text())
    gateway = serve(policy, env={"OPENAI_API_KEY": "sk-test-8c1e5b7a\n"})
    gateway.request("POST", "https://api.openai.com/v1/chat/completions", body=b"{}")
    assert api.requests[0].headers["authorization"] == "Bearer sk-test-8c1e5b7a"


def calls_in(name):
    """A system call's name, or all that are in one of systemd's groups."""
    if not name.startswith("@"):
        return {name}
    lines = subprocess.check_output([need("systemd-analyze"), "syscall-filter", name], text=True)
    words = [line.strip() for line in lines.splitlines()[1:]]
    return {call for word in words if word and word[0] != "#" for call in calls_in(word)}


def calls_that_the_unit_permits():
    permitted = set()
    for line in (DEPLOY / "systemd/yett.service").read_text().splitlines():
        key, _, value = line.partition("=")
        if key == "SystemCallFilter":
            calls = {call for name in value.lstrip("~").split() for call in calls_in(name)}
            permitted = permitted - calls if value[0] == "~" else permitted | calls
    return permitted


def test_the_unit_permits_every_call_that_the_gateway_makes(origin, serve, tmp_path):
    origin("api.test")
    trace = tmp_path / "trace"
    # With -D the gateway stays this test's child. The leak check cannot run under a tracer.
    gateway = serve({"allow": ["api.test"]}, listen=["control"],
                    env={"ASAN_OPTIONS": "detect_leaks=0"},
                    prefix=[need("strace"), "-D", "-f", "-qq", "-o", trace])
    assert gateway.get("https://api.test/").status == 200
    gateway.reload()
    made = {line.split()[1].split("(")[0] for line in trace.read_text().splitlines() if "(" in line}
    assert "capset" in made
    assert {call for call in made if call.isidentifier()} <= calls_that_the_unit_permits()


# systemd is PID 1 of a namespace in the guest. It sees no unit but these, so it starts nothing of
# the host's.
UNDER_SYSTEMD = r"""
ip link set lo up
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/upper /run/work /run/units /var/lib /var/log
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
cp /yett /usr/local/bin
install -D -m 644 /policy.yaml /etc/yett/policy.yaml
cd /run/units
install -m 644 /yett.service .
for name in sysinit basic; do echo '[Unit]' >$name.target; done
mkdir yett.service.d
printf '[Service]\nStandardOutput=append:/run/output\nRestart=no\n' >yett.service.d/test.conf
cat >check.service <<END
[Unit]
SuccessAction=exit-force
FailureAction=exit-force
[Service]
ExecStart=/bin/sh /run/check
StandardOutput=append:/run/output
END
cat >/run/check <<END
systemctl start yett; echo "start: \$?"
curl -s -o /dev/null -w 'ready: %{http_code}\n' http://127.0.0.1:9901/readyz
curl -s -o /dev/null -w 'denied: %{http_code}\n' -x 127.0.0.1:3128 http://other.test/
systemctl reload yett; echo "reload: \$?"
systemctl stop yett; systemctl show -p Result yett
END
container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/nonexistent \
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent unshare --pid --fork --mount-proc \
    /lib/systemd/systemd --system --unit=check.service >/dev/null
cat /run/output
"""


@pytest.mark.vm
def test_the_unit_starts_reloads_and_stops_under_systemd(binary):
    files = {"/yett": binary, "/yett.service": DEPLOY / "systemd/yett.service",
             "/policy.yaml": DEPLOY / "systemd/policy.yaml"}
    output = machine.boot(UNDER_SYSTEMD, files=files, modules=["overlay"])
    expected = {"start: 0", "ready: 200", "denied: 403", "reload: 0", "Result=success"}
    assert expected <= set(output.splitlines()), output
