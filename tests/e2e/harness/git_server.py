"""A smart-HTTP git server: the real git-http-backend, as the handler of an Origin."""
import subprocess

from . import isolation
from .origins import Reply
from .process import need

AUTHOR = ["-c", "user.name=test", "-c", "user.email=test@example.test"]


class GitServer:
    """origin("git.test", GitServer(directory)) serves the repositories made by create()."""

    def __init__(self, directory):
        self.root = directory / "repositories"
        self.root.mkdir()
        self._env = {"PATH": isolation.PATH, "HOME": str(self.root)}

    def git(self, name, *arguments, **options):
        """Runs git in a served repository, and returns its output."""
        return subprocess.run([need("git"), *AUTHOR, "-C", self.root / f"{name}.git", *arguments],
                              env=self._env, check=True, text=True, stdout=subprocess.PIPE,
                              **options).stdout.strip()

    def create(self, name):
        """Makes NAME.git, whose branch main has a README that says "hello"."""
        (self.root / f"{name}.git").mkdir(parents=True)
        self.git(name, "init", "--bare", "--initial-branch=main")
        self.git(name, "config", "http.receivepack", "true")
        self.git(name, "config", "core.compression", "0")
        blob = self.git(name, "hash-object", "-w", "--stdin", input="hello\n")
        tree = self.git(name, "mktree", input=f"100644 blob {blob}\tREADME\n")
        self.git(name, "update-ref", "refs/heads/main",
                 self.git(name, "commit-tree", tree, "-m", "Start"))
        return self

    def __call__(self, request):
        env = {**self._env, "GIT_PROJECT_ROOT": str(self.root), "GIT_HTTP_EXPORT_ALL": "1",
               "REQUEST_METHOD": request.method, "PATH_INFO": request.path,
               "QUERY_STRING": request.query,
               "CONTENT_TYPE": request.headers.get("content-type", ""),
               "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
               "GIT_PROTOCOL": request.headers.get("git-protocol", "")}
        output = subprocess.run([need("git"), "http-backend"], env=env, input=request.body,
                                stdout=subprocess.PIPE).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return Reply(int(headers.pop("Status", "200")[:3]), body, headers)
