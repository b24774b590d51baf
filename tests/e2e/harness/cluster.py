"""A real Kubernetes API server with no node, and its objects as `podman kube play` takes them."""
import contextlib
import json
import subprocess

import yaml

from . import isolation
from .process import Server, need, wait_until

PROGRAMS = f"{isolation.TOOLS}/cluster/bin"


class Cluster:
    def __init__(self, directory, environment):
        self.directory, self.environment = directory, environment

    def shell(self, script):
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=self.directory,
                              env=self.environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def use_namespace(self, name, security_level):
        self.shell(f"""kubectl create namespace {name}
            kubectl label namespace {name} pod-security.kubernetes.io/enforce={security_level}
            kubectl config set-context test --namespace {name}
            kubectl create serviceaccount default""")

    def get(self, what):
        """Objects as the server stored them, less its own notes."""
        found = json.loads(self.shell(f"kubectl get -o json {what}"))
        items = found.get("items", [found])
        for item in items:
            item.pop("status", None)
            item["metadata"] = {key: value for key, value in item["metadata"].items()
                                if key in ("name", "labels")}
        return items

    def for_podman(self, *pods):
        """These pods, with the namespace's secrets and config maps."""
        return yaml.safe_dump_all([*self.get("secrets,configmaps"), *map(adapted, pods)])


def adapted(pod):
    """Makes up for where Podman differs from a kubelet."""
    spec = pod["spec"]
    # It would wait for a sidecar to end, so that becomes an ordinary container.
    for container in list(spec.get("initContainers", [])):
        if container.pop("restartPolicy", None) == "Always":
            spec["initContainers"].remove(container)
            spec["containers"].insert(0, container)
    # It leaves a volume's files in root's group, whatever fsGroup says.
    if spec["securityContext"].pop("fsGroup", None):
        spec["securityContext"]["supplementalGroups"] = [0]
    # It would give each container a volume in memory of its own.
    for volume in spec["volumes"]:
        volume.get("emptyDir", {}).pop("medium", None)
    # Under emulation, a probe takes longer than it may.
    for container in spec["containers"]:
        for kind in ("startup", "readiness", "liveness"):
            container.pop(f"{kind}Probe", None)
    return pod


def pod_of(workload):
    """One pod of a Deployment or a StatefulSet, as its controller would make it."""
    template = workload["spec"]["template"]
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        template["spec"]["volumes"].append({"name": claim["metadata"]["name"], "emptyDir": {}})
    return {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"],
            "metadata": {**template["metadata"], "name": workload["metadata"]["name"]}}


def as_nftables(policies, labels):
    """NetworkPolicies as a network plugin enforces them, since Podman has none. `labels` maps the
    address of each pod to its labels. No other namespace has pods."""
    def selected(selector):
        assert set(selector) <= {"matchLabels"}
        return [address for address, its in labels.items()
                if selector.get("matchLabels", {}).items() <= its.items()]

    def addresses(peers):
        if not peers:
            return ["0.0.0.0/0"]
        return [address for peer in peers if "namespaceSelector" not in peer
                for address in selected(peer["podSelector"])]

    def chain(kind, peers, own_side, peer_side):
        permitted, isolated = [], []
        for spec in (policy["spec"] for policy in policies):
            for pod in selected(spec["podSelector"]) if kind in spec["policyTypes"] else []:
                isolated.append(f"ip {own_side} {pod} reject")
                permitted += [
                    f"ip {own_side} {pod} ip {peer_side} {address} "
                    f"{port['protocol'].lower()} dport {port['port']} return"
                    for rule in spec.get(kind.lower(), [])
                    for address in addresses(rule.get(peers)) for port in rule["ports"]]
        return "\n".join([f"chain {kind} {{", "ct state established,related return",
                          *permitted, *isolated, "}"])

    return f"""table ip policies {{
        {chain("Egress", "to", "saddr", "daddr")}
        {chain("Ingress", "from", "daddr", "saddr")}
        chain input {{ type filter hook input priority filter; jump Egress; }}
        chain forward {{ type filter hook forward priority filter; jump Egress; jump Ingress; }}
    }}"""


@contextlib.contextmanager
def start(directory, path):
    """`path` is put before the others on the PATH of Cluster.shell()."""
    cluster = Cluster(directory, {"PATH": f"{path}:{PROGRAMS}:{isolation.PATH}",
                                  "HOME": str(directory)})
    cluster.shell("""openssl genrsa -out accounts.key 2048
        echo 'test-token,admin,admin,system:masters' >tokens.csv
        kubectl config set-cluster test --server https://127.0.0.1:6443 \
            --certificate-authority certificates/apiserver.crt
        kubectl config set-credentials admin --token test-token
        kubectl config set-context test --cluster test --user admin
        kubectl config use-context test""")
    store = [need(f"{PROGRAMS}/etcd"), "--unsafe-no-fsync", "--log-level=error"]
    server = [need(f"{PROGRAMS}/kube-apiserver"), "--etcd-servers=http://127.0.0.1:2379",
              "--bind-address=127.0.0.1", "--advertise-address=192.0.2.1",
              "--endpoint-reconciler-type=none", "--cert-dir=certificates", "--allow-privileged",
              "--token-auth-file=tokens.csv", "--service-cluster-ip-range=10.96.0.0/24",
              "--service-account-issuer=https://cluster.test",
              "--service-account-key-file=accounts.key",
              "--service-account-signing-key-file=accounts.key"]
    with Server(store, port=2379, cwd=directory), \
            Server(server, port=6443, cwd=directory) as api:
        try:
            wait_until(lambda: cluster.shell("kubectl get --raw /readyz || sleep 1") == "ok",
                       "the API server", timeout=300)
            yield cluster
        finally:
            api.process.kill()
