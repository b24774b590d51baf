"""`yett run`, as the unprivileged user or as root."""
import subprocess

from . import isolation
from .audit import Audit
from .process import PATIENCE, Server, assert_no_sanitizer_report, need_root


class Sandbox(Server):
    """A run in progress."""

    def __exit__(self, *exception):
        super().__exit__(*exception)
        assert_no_sanitizer_report(self.stderr)


class Launcher:
    """`command` is a list of words, or a line for `sh -c`. `flags` go to `yett run`.

    `env` adds to the caller's environment, not the sandbox's. The record is the result's `audit`;
    audit=False leaves the flag out. Other options are subprocess's.
    """

    def __init__(self, binary, site, cleanup):
        self.binary, self.site, self._cleanup = binary, site, cleanup

    def argv(self, command, *flags, policy=None, root=False, audit=True):
        """The whole command line, and the Audit that it will write."""
        argv = [self.binary, "run", *flags]
        if policy is not None:
            argv += ["--policy", self.site.write_policy(policy)]
        record = Audit(self.site.unique("audit", ".jsonl")) if audit else None
        if record:
            argv += ["--audit", record.path]
        argv += ["--", *(["sh", "-c", command] if isinstance(command, str) else command)]
        if root:
            need_root()
        return [str(word) for word in (argv if root else isolation.unprivileged(argv))], record

    def __call__(self, command, *flags, policy=None, root=False, audit=True, env=None, **options):
        """Runs to the end, and returns the CompletedProcess."""
        argv, record = self.argv(command, *flags, policy=policy, root=root, audit=audit)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"cwd": self.site.path, "text": True, "timeout": 4 * PATIENCE, **options}
        done = subprocess.run(argv, env=self.site.environment(env), capture_output=True, **options)
        print(f"--- {argv}: exit {done.returncode}\n{done.stderr[-8000:]}")
        assert_no_sanitizer_report(done.stderr)
        done.audit = record
        return done

    def start(self, command, *flags, policy=None, root=False, audit=True, env=None, **options):
        """Returns at once with a process.Server; `port=` waits for a published port."""
        argv, record = self.argv(command, *flags, policy=policy, root=root, audit=audit)
        sandbox = Sandbox(argv, env=self.site.environment(env),
                          **{"cwd": self.site.path, **options})
        sandbox.audit = record
        return self._cleanup.enter_context(sandbox)
