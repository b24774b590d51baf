"""`yett token`, for a gateway whose policy has a token key."""
import os


def write_key(path):
    """Makes a key, and returns its source for `identity.tokens.keys`."""
    path.write_text(os.urandom(32).hex() + "\n")
    return {"file": path}


class Tokens:
    def __init__(self, yett, policy_path):
        self._yett, self._policy_path = yett, policy_path

    def _run(self, action, *arguments):
        done = self._yett("token", action, "--policy", self._policy_path, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def mint(self, id, policy=None, ttl="15m"):
        return self._run("mint", "--id", id, "--ttl", ttl, *(["--as", policy] if policy else []))

    def login(self, *arguments, **options):
        """The header that carries a new token."""
        return {"Proxy-Authorization": f"Bearer {self.mint(*arguments, **options)}"}

    def revoke(self, id):
        self._run("revoke", id)
