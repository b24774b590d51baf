"""A running `yett serve`, and clients of its proxy listener."""
import contextlib
import os
import pathlib
import signal
import socket
import subprocess
import threading
import urllib.parse

from . import dns, isolation, pki
from .audit import Audit
from .process import (PATIENCE, Server, assert_no_sanitizer_report, descriptors, free_port,
                      is_stopped, memory, need, wait_until)
from .wire import Wire


class ServiceManager:
    """Takes sd_notify messages, as systemd would."""

    def __init__(self, path):
        self.is_ready = False
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(path))
        path.chmod(0o666)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self._socket:
            while notice := self._socket.recv(4096):
                self.is_ready |= b"READY=1" in notice

    def close(self):
        self._socket.shutdown(socket.SHUT_RD)


class Gateway(Server):
    """Unless the policy says otherwise it has one worker, a CA from the harness (`ca_file`), an
    audit file (`audit`), and listeners on 127.0.0.1: `port` (proxy), `admin_port`, and those of
    "transparent" and "dns" named in `listen` (`ports[name]`); "control" is the socket `control`.

    A test that stops the gateway itself, with stop() or wait(), judges the exit status itself.
    `prefix` is a command to run it under. Other options are subprocess.Popen's.
    """

    def __init__(self, binary, site, policy, env=None, listen=(), unprivileged=False, prefix=(),
                 **options):
        self.site = site
        self.path = isolation.user_directory(site.unique("gateway"))
        self.audit = Audit(self.path / "audit.jsonl")
        self.control = self.path / "yett.sock"
        self.ports = {name: free_port() for name in {"proxy", "admin", *listen} - {"control"}}
        self.admin_port = self.ports["admin"]
        self.ca = pki.Authority(self.path / "gateway-ca")
        self.ca_file = self.ca.cert
        os.chmod(self.ca.key, 0o600)
        os.chown(self.ca.key, isolation.UID, isolation.GID)
        listeners = {name: f"127.0.0.1:{port}" for name, port in self.ports.items()}
        if "control" in listen:
            listeners["control"] = self.control
        self._defaults = {"listen": listeners, "workers": 1, "audit": self.audit.path,
                          "state_dir": self.path / "state",
                          "ca": {"cert": self.ca.cert, "key": self.ca.key}}
        self.policy_path = site.write_policy(policy, gateway=self._defaults)
        self.proxy_url = f"http://127.0.0.1:{self.ports['proxy']}"
        self._wires = set()
        self._manager = ServiceManager(self.path / "notify")
        argv = [*prefix, binary, "serve", "--policy", self.policy_path]
        env = site.environment({"NOTIFY_SOCKET": self.path / "notify", **(env or {})})
        super().__init__(isolation.unprivileged(argv) if unprivileged else argv,
                         port=self.ports["proxy"], env=env, cwd=site.path, **options)
        self._judged = False

    def ready(self):
        return self._manager.is_ready

    def wait(self, timeout=PATIENCE):
        self._judged = True
        return super().wait(timeout)

    def __exit__(self, *exception):
        judged = self._judged
        for wire in list(self._wires):
            wire.close()
        super().__exit__(*exception)
        self._manager.close()
        assert_no_sanitizer_report(self.stderr)
        assert judged or self.process.returncode == 0, self.stderr

    @property
    def worker_pid(self):
        for task in pathlib.Path(f"/proc/{self.pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                if b"\0worker" in pathlib.Path(f"/proc/{child}/cmdline").read_bytes():
                    return int(child)
        raise AssertionError("the gateway has no worker process")

    def worker_descriptors(self):
        return descriptors(self.worker_pid)

    def idle_descriptors(self):
        """The worker's, before any traffic. It may get its listeners just after the gateway is
        ready, and the admin listener is the last."""
        with self.connect("admin") as wire:
            wire.request("GET", "/healthz", "localhost")
            return self.worker_descriptors() - 1

    @contextlib.contextmanager
    def paused_worker(self):
        """The worker then finds all that was sent meanwhile at once, in order."""
        pid = self.worker_pid
        os.kill(pid, signal.SIGSTOP)
        try:
            wait_until(lambda: is_stopped(pid), "the worker to stop")
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def worker_memory(self, field="VmRSS"):
        return memory(self.worker_pid, field)

    def reload(self, policy=None):
        """Rewrites the policy if one is given, sends SIGHUP, and returns the `reload` event."""
        if policy is not None:
            self.site.write_policy(policy, self.policy_path, self._defaults)
        before = len(self.audit.events(type="reload"))
        self.send_signal(signal.SIGHUP)
        return self.audit.wait_for(before + 1, type="reload")[-1]

    def connect(self, listener="proxy", source=None):
        """A Wire to a listener."""
        wire = Wire.connect("127.0.0.1", self.ports[listener], source)
        self._wires.add(wire)
        wire.on_close = self._wires.discard
        return wire

    def try_connect(self, target, headers=None, source=None):
        """The response to CONNECT host:port. If that is 200, its `wire` is the tunnel."""
        response = self.connect(source=source).request("CONNECT", target, target, headers,
                                                       stream=True)
        if response.status != 200:
            response.read_body()
        return response

    def tunnel(self, target, headers=None):
        """A Wire through CONNECT host:port."""
        response = self.try_connect(target, headers)
        assert response.status == 200, response
        return response.wire

    def tls(self, host, port=443, alpn=None, server_name=None, ca_file=None, headers=None):
        """A Wire through CONNECT and a verified handshake."""
        context = pki.client_context(ca_file or self.ca_file, alpn)
        return self.tunnel(f"{host}:{port}", headers).start_tls(context, server_name or host)

    def request(self, method, url, headers=None, body=None, proxy_headers=None, stream=False,
                source=None):
        """One request on a new connection, and its wire.Response (or the refusal of CONNECT)."""
        parts = urllib.parse.urlsplit(url)
        if parts.scheme == "https":
            target = parts.netloc if parts.port else f"{parts.netloc}:443"
            response = self.try_connect(target, proxy_headers, source)
            if response.status != 200:
                response.wire.close()
                return response
            wire = response.wire.start_tls(pki.client_context(self.ca_file), parts.hostname)
            url = url[len("https://" + parts.netloc):] or "/"
        else:
            wire = self.connect(source=source)
            if proxy_headers:
                headers = {**proxy_headers, **dict(headers or {})}
        with contextlib.nullcontext() if stream else wire:
            return wire.request(method, url, parts.netloc, headers, body, stream)

    def get(self, url, headers=None, **options):
        return self.request("GET", url, headers, **options)

    def dig(self, *words):
        return dns.dig("@127.0.0.1", "-p", self.ports["dns"], *words)

    def admin(self, path):
        with self.connect("admin") as wire:
            return wire.request("GET", path, "localhost")

    def client_environment(self, extra=None):
        """Variables that send a client through the proxy and make it trust the CA."""
        trust = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO",
                 "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
        proxy = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        return self.site.environment({**dict.fromkeys(trust, self.ca_file),
                                      **dict.fromkeys(proxy, self.proxy_url), **(extra or {})})

    def client(self, argv, env=None, **options):
        """Runs a real client through the proxy. The options are subprocess.run's."""
        options = {"cwd": self.site.path, "text": True, "timeout": 4 * PATIENCE, **options}
        return subprocess.run([str(word) for word in argv], env=self.client_environment(env),
                              capture_output=True, **options)

    def curl(self, *arguments, **options):
        return self.client([need("curl"), "-sS", *arguments], **options)
