"""Each recipe does the main job on Debian 13, booted under QEMU. Run it with ./dev test-deploy.

The guest has no network device. Its nginx is api.openai.com, on an address of the guest's own that
every container can route to, unless the recipe stops it.
"""
import base64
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
UPSTREAM = {"hosts": {"api.openai.com": ORIGIN}, "addresses": [f"{ORIGIN}/32"],
            "ca_files": ["/origin.crt"]}
NGINX = f"""user root; events {{}} http {{ server {{
    listen {ORIGIN}:443 ssl; listen {ORIGIN}:80;
    ssl_certificate /origin.crt; ssl_certificate_key /origin.key;
    if ($http_authorization = "Bearer {KEY}") {{ return 200 "the right key"; }}
    return 200 "reached";
}} }}"""
# What each recipe's agent runs. It has no $(...), which Kubernetes would take for a variable.
JOB = f"""
echo "allowed: `curl -sS --retry 10 --retry-all-errors --retry-delay 5 -f \
    https://api.openai.com/v1/models 2>/dev/null`"
curl -sS -o /dev/null -w 'denied: %{{http_code}}\\n' https://api.openai.com/admin
curl -s -m 20 --noproxy '*' http://{ORIGIN}/ | grep -q reached && around=open || around=closed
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
    policy["gateway"]["upstream"] = UPSTREAM
    return policy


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


def test_the_apparmor_profile(guest):
    guest.write("/policy.yaml", yaml.safe_dump({"version": 1, "gateway": {"upstream": UPSTREAM}}))
    output = guest.run(f"""
        cp /usr/share/doc/yett/deploy/apparmor/yett /etc/apparmor.d/yett
        apparmor_parser -r /etc/apparmor.d/yett
        HOME=/home/user OPENAI_API_KEY={KEY} setpriv --reuid 1000 --regid 1000 --clear-groups \
            yett run --policy /policy.yaml --secret OPENAI_API_KEY@openai -- \
            sh -c "cat /proc/self/attr/current; $(cat /job)" """)
    assert "yett (unconfined)" in output
    assert_main_job(output)


def test_compose_under_podman(guest):
    guest.write("/compose/policy.yaml", yaml.safe_dump(with_origin(DEPLOY / "compose/policy.yaml")))
    assert_main_job(guest.run(f"""
        cd /compose; cp /usr/share/doc/yett/deploy/compose/compose.yaml .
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


def documented(first, last):
    """The commands in docs/deploy.md from one that starts with `first` to one with `last`."""
    text = (REPOSITORY / "docs/deploy.md").read_text()
    return re.search(rf"^    {re.escape(first)}.*?{re.escape(last)}[^\n]*", text,
                     re.MULTILINE | re.DOTALL)[0]


@pytest.fixture(scope="module")
def kubernetes(session_path, binary):
    directory = session_path / "cluster"
    shutil.copytree(DEPLOY, directory / "deploy")
    for path in directory.glob("deploy/kubernetes/*/policy.yaml"):
        path.write_text(yaml.safe_dump(with_origin(path)))
    (directory / "openai.key").write_text(KEY + "\n")
    with cluster.start(directory, session_path / "bin") as started:
        yield started


def run_agent(guest, kubernetes, pod):
    """Runs the job in place of the example's command, and returns what it printed."""
    name = pod["metadata"]["name"]
    pod["spec"]["containers"][-1]["args"] = ["sh", "-c", JOB]
    guest.write("/pod.yaml", kubernetes.for_podman(pod))
    return guest.run(f"""podman kube play --replace /pod.yaml
        podman wait {name}-agent; podman logs {name}-agent
        podman pod logs --names {name} 2>&1 | tail""")


def test_the_sidecar(kubernetes, guest):
    kubernetes.use_namespace("sidecar", "privileged")
    kubernetes.shell(documented("kubectl create secret generic openai", "kubernetes/sidecar"))
    pod, = kubernetes.get("pod/agent")
    assert_main_job(run_agent(guest, kubernetes, pod))


def test_the_fleet(kubernetes, guest):
    kubernetes.use_namespace("fleet", "restricted")
    kubernetes.shell(documented("yett ca --dir", "apply -k deploy/kubernetes/fleet"))
    pods = map(cluster.pod_of, kubernetes.get("statefulset/valkey deployment/yett"))
    guest.write("/fleet.yaml", kubernetes.for_podman(*pods))
    guest.run("""podman kube play /fleet.yaml
        podman exec yett-yett curl -fsS --retry 10 --retry-all-errors --retry-delay 5 \
            http://127.0.0.1:9901/readyz || { podman pod logs yett valkey; exit 1; }""")

    # With no kubelet, each command that the docs give to `kubectl exec` goes to Podman.
    def execute(match):
        data = guest.run(f"set -o pipefail; podman exec yett-yett {match[1]} | base64")
        path = kubernetes.directory / f"output-{match.start()}"
        path.write_bytes(base64.b64decode(data))
        return f"cat {path} "
    commands = documented("$gateway yett env", "fleet/agent.yaml")
    kubernetes.shell(re.sub(r"\$gateway ([^|>]*)", execute, commands))

    agent, = kubernetes.get("pod/agent-1")
    agent["spec"]["containers"][0]["env"].append({"name": "YETT_SERVICE_HOST", "value": "yett"})
    # Podman has no NetworkPolicy, which is all that closes the way around. That it is open here
    # shows that the job would find one in the other recipes.
    assert_main_job(run_agent(guest, kubernetes, agent), around="open")
