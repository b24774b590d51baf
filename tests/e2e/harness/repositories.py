"""A person's git on the host, for the tests of git in a sandbox."""
import subprocess

from . import isolation
from .process import need

GITCONFIG = """[user]
name = Ada Lovelace
email = ada@example.test
[init]
defaultBranch = main
"""
# With fixed dates, the same commands give the same commits.
FIXED = {"GIT_AUTHOR_DATE": "1700000000 +0000", "GIT_COMMITTER_DATE": "1700000000 +0000",
         "GIT_EDITOR": "true", "GIT_ALLOW_PROTOCOL": "file"}
FIXED_FLAGS = [f"--env={name}={value}" for name, value in FIXED.items()]
PROJECT = """git init -q work; cd work; mkdir -p src/deep docs; echo 1 >file; echo a >src/a
    echo b >src/deep/b; echo d >docs/d; git add .; git commit -qm first"""


class Person:
    """The unprivileged user, with a home. `top` is an empty folder of theirs."""

    def __init__(self, tmp_path):
        need("git")
        self.home = isolation.user_directory(tmp_path / "person")
        self.top = isolation.user_directory(tmp_path / "top")
        self.work = self.top / "work"
        (self.home / ".gitconfig").write_text(GITCONFIG)
        self.env = {"HOME": str(self.home)}

    def sh(self, script, cwd=None, check=True):
        """Runs a script on the host, in `work` if that exists, and returns all that it prints."""
        done = subprocess.run(
            isolation.unprivileged(["sh", "-ec" if check else "-c", script]), text=True,
            cwd=cwd or (self.work if self.work.exists() else self.top), stdin=subprocess.DEVNULL,
            env={"PATH": isolation.PATH, "LANG": "C.UTF-8", **FIXED, **self.env},
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert done.returncode == 0 or not check, done.stdout
        return done.stdout

    def in_sandbox(self, run, script, mode=":rw", *flags, start=False, **options):
        """Runs a script in the sandbox "box", whose workspace is `work`."""
        return (run.start if start else run)(
            script, f"--workspace={self.work}{mode}", "--id=box", *FIXED_FLAGS, *flags,
            env=self.env, **options)
