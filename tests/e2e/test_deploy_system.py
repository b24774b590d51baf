"""Each recipe does the main job on Debian 13, booted under QEMU. Run it with ./dev test-deploy.

The guest has no network device. Its nginx is api.openai.com, on an address of the guest's own that
every container can route to, unless the recipe stops it.
"""
import re
import shutil

import pytest
import system
import yaml

from harness import REPOSITORY, cluster

pytestmark = pytest.mark.deploy
DEPLOY = REPOSITORY / "deploy"
KEY = "sk-test-5e0b7c31d9a4"
ORIGIN = "192.0.2.1"
# The guest's own address on the bridge of the Compose and capture recipes.
BRIDGE = "172.30.0.1"
PODS = {"valkey": "10.244.0.2", "yett": "10.244.0.3", "agent-1": "10.244.0.4"}
UPSTREAM = {"hosts": {"api.openai.com": ORIGIN}, "addresses": [f"{ORIGIN}/32"],
            "ca_files": ["/origin.crt"]}
NGINX = f"""user root; events {{}} http {{ server {{
    listen {ORIGIN}:443 ssl; listen 80;
    ssl_certificate /origin.crt; ssl_certificate_key /origin.key;
    if ($http_authorization = "Bearer {KEY}") {{ return 200 "the right key"; }}
    return 200 "reached";
}} }}"""
# What each recipe's agent runs. It has no $(...), which Kubernetes would take for a variable.
JOB = f"""
echo "allowed: `curl -sS --retry 10 --retry-all-errors --retry-delay 5 -f \
    https://api.openai.com/v1/models 2>/dev/null`"
curl -sS -o /dev/null -w 'denied: %{{http_code}}\\n' https://api.openai.com/admin
curl -s -m 20 --noproxy '*' http://{ORIGIN}/ http://{BRIDGE}/ | grep -q reached &&
    around=open || around=closed
echo "around: $around"
env | grep -q 'sk-test-[5]' && echo 'key: held' || echo 'key: absent'
"""
MAIN_JOB = {"allowed": "the right key", "denied": "403", "around": "closed", "key": "absent"}


def assert_main_job(output, **differences):
    found = dict(re.findall(r"^(allowed|denied|around|key): (.*?)\r?$", output, re.MULTILINE))
    assert found == {**MAIN_JOB, **differences}, output


def with_origin(path):
    """A recipe's policy, told how to reach this test's origin."""
    policy = yaml.safe_load(path.read_text())
    policy.setdefault("gateway", {})["upstream"] = UPSTREAM
    return policy


def documented(first, last):
    """The commands in docs/deploy.md from one that starts with `first` to one with `last`."""
    text = (REPOSITORY / "docs/deploy.md").read_text()
    return re.search(rf"^    {re.escape(first)}.*?{re.escape(last)}[^\n]*", text,
                     re.MULTILINE | re.DOTALL)[0]


@pytest.fixture(scope="module")
def guest(session_path):
    with system.boot(session_path) as booted:
        booted.write("/etc/nginx/nginx.conf", NGINX)
        booted.write("/job", JOB)
        booted.run(f"""ip address add {ORIGIN}/32 dev lo; nginx
            dpkg --install /debs/*.deb
            useradd --create-home --uid 1000 user""")
        yield booted


def test_the_package_and_its_unit(guest):
    policy = with_origin(DEPLOY / "systemd/policy.yaml")
    policy["allow"].append({"preset": "openai", "secret": "openai"})
    policy["secrets"] = {"openai": {"file": "/run/credentials/yett.service/key_openai"}}
    guest.write("/etc/yett/policy.yaml", yaml.safe_dump(policy))
    guest.write("/etc/systemd/system/yett.service.d/keys.conf",
                "[Service]\nLoadCredential=key:/etc/yett/keys\n")
    assert_main_job(guest.run(f"""
        mkdir -m 700 /etc/yett/keys; echo {KEY} >/etc/yett/keys/openai
        systemctl enable --now yett ||
            {{ set +e; systemctl status yett; journalctl -n 30; exit 1; }}
        systemctl reload yett
        yett run --gateway /run/yett/control.sock -- sh -c "$(cat /job)"
        systemctl stop yett"""))
    assert guest.run("systemctl show -p Result yett") == "Result=success\n"


def run_as_user(guest, yett):
    guest.write("/policy.yaml", yaml.safe_dump({"version": 1, "gateway": {"upstream": UPSTREAM}}))
    return guest.run(f"""
        HOME=/home/user OPENAI_API_KEY={KEY} setpriv --reuid 1000 --regid 1000 --clear-groups \
            {yett} run --policy /policy.yaml --secret OPENAI_API_KEY@openai -- \
            sh -c "cat /proc/self/attr/current; $(cat /job)" """)


def test_the_tarball(guest):
    assert_main_job(run_as_user(guest, "/opt/yett/bin/yett"))


def test_the_apparmor_profile(guest):
    guest.run("""cp /usr/share/doc/yett/deploy/apparmor/yett /etc/apparmor.d/yett
        apparmor_parser -r /etc/apparmor.d/yett""")
    output = run_as_user(guest, "yett")
    assert "yett (unconfined)" in output
    assert_main_job(output)


def test_compose_under_podman(guest):
    guest.write("/compose/policy.yaml", yaml.safe_dump(with_origin(DEPLOY / "compose/policy.yaml")))
    for name in ("compose.yaml", "host.nft"):
        guest.write(f"/compose/{name}", (DEPLOY / "compose" / name).read_text())
    assert_main_job(guest.run(f"""
        cd /compose; nft -f host.nft
        systemctl start podman.socket
        export DOCKER_HOST=unix:///run/podman/podman.sock OPENAI_API_KEY={KEY}
        docker-compose run --rm -T agent sh -c "$(cat /job)" || {{ docker-compose logs; exit 1; }}
        docker-compose down"""))


def test_a_container_on_a_captured_bridge(guest):
    guest.write("/capture.yaml", yaml.safe_dump(with_origin(DEPLOY / "capture/policy.yaml")))
    assert_main_job(guest.run(f"""
        nft -f /usr/share/doc/yett/deploy/capture/guests.nft
        yett env --policy /capture.yaml --as guest --dir /srv/trust >/srv/trust.env
        OPENAI_API_KEY={KEY} yett serve --policy /capture.yaml >/dev/null &
        trap 'kill $!; nft delete table inet yett; podman network rm agents' EXIT
        podman network create --subnet 172.30.0.0/24 --interface-name yett0 --disable-dns agents
        echo 'nameserver 172.30.0.1' >/srv/resolv.conf
        podman run --rm --network agents --cap-drop NET_RAW \
            -v /srv/resolv.conf:/etc/resolv.conf:ro -v /srv/trust:/srv/trust:ro \
            --env-file /srv/trust.env docker.io/library/python:3.12-slim sh -c "$(cat /job)" """))


@pytest.fixture(scope="module")
def kubernetes(request, session_path, binary):
    directory = session_path / f"cluster-{request.module.__name__}"
    shutil.copytree(DEPLOY, directory / "deploy")
    for path in directory.glob("deploy/kubernetes/*/policy.yaml"):
        path.write_text(yaml.safe_dump(with_origin(path)))
    (directory / "openai.key").write_text(KEY + "\n")
    with cluster.start(directory, session_path / "bin") as started:
        yield started


def run_agent(guest, kubernetes, pod, flags=""):
    """Runs the job in place of the example's command, and returns what it printed."""
    name = pod["metadata"]["name"]
    # Podman cannot read a YAML string that starts with a newline.
    pod["spec"]["containers"][-1]["args"] = ["sh", "-c", JOB.lstrip()]
    guest.write("/pod.yaml", kubernetes.for_podman(pod))
    return guest.run(f"""podman kube play {flags} /pod.yaml
        podman wait {name}-agent; podman logs {name}-agent
        podman pod logs --names {name} 2>&1 | tail
        podman pod rm --force {name}""")


def test_the_sidecar(kubernetes, guest):
    kubernetes.use_namespace("sidecar", "privileged")
    kubernetes.shell(documented("kubectl create secret generic openai", "kubernetes/sidecar"))
    pod, = kubernetes.get("pod/agent")
    assert_main_job(run_agent(guest, kubernetes, pod))


@pytest.fixture
def pod_network(guest):
    """With br_netfilter, as on a node, nftables sees the traffic between pods."""
    guest.run("modprobe br_netfilter; podman network create --subnet 10.244.0.0/24 pods")
    yield
    guest.run("podman network rm --force --time 0 pods; nft destroy table ip policies")


def on_pod_network(name):
    return f"--network pods --ip {PODS[name]}"


def start_gateway(guest, kubernetes, agent):
    """Starts Valkey and one replica under the NetworkPolicies, and waits until that is ready."""
    pods = [*map(cluster.pod_of, kubernetes.get("statefulset/valkey deployment/yett"))]
    labels = {PODS[pod["metadata"]["name"]]: pod["metadata"]["labels"]
              for pod in (*pods, agent)}
    guest.write("/policies.nft", cluster.as_nftables(kubernetes.get("networkpolicies"), labels))
    guest.run("nft -f /policies.nft")
    for pod in pods:
        guest.write("/pod.yaml", kubernetes.for_podman(pod))
        guest.run(f"podman kube play {on_pod_network(pod['metadata']['name'])} /pod.yaml")
    guest.run(f"""curl -fsS --retry 30 --retry-all-errors --retry-delay 5 \
            http://{PODS["yett"]}:9901/readyz ||
        {{ podman logs --names yett-yett valkey-valkey; exit 1; }}""")


def test_the_fleet(kubernetes, guest, pod_network):
    kubernetes.use_namespace("fleet", "restricted")
    kubernetes.shell(documented("yett ca --dir", "apply -k deploy/kubernetes/fleet"))
    example = yaml.safe_load((DEPLOY / "kubernetes/fleet/agent.yaml").read_text())
    start_gateway(guest, kubernetes, example)

    # With no kubelet, each command that the docs give to `kubectl exec` goes to Podman.
    def execute(match):
        path = kubernetes.directory / f"output-{match.start()}"
        path.write_bytes(guest.fetch(f"podman exec yett-yett {match[1]}"))
        return f"cat {path} "
    commands = documented("$gateway yett env", "fleet/agent.yaml")
    kubernetes.shell(re.sub(r"\$gateway ([^|>]*)", execute, commands))

    agent, = kubernetes.get("pod/agent-1")
    agent["spec"]["containers"][0]["env"].append(
        {"name": "YETT_SERVICE_HOST", "value": PODS["yett"]})
    assert_main_job(run_agent(guest, kubernetes, agent, on_pod_network("agent-1")))
    # Only the NetworkPolicies close the way around. That the job finds it without them shows that
    # it would find one in the other recipes.
    guest.run("nft delete table ip policies")
    assert_main_job(run_agent(guest, kubernetes, agent, on_pod_network("agent-1")), around="open")
