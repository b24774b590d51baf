"""One test's directory and host names, and the policies that know of them."""
import itertools
import json
import pathlib
import re

import yaml

from . import isolation

# Policies may reach this part of loopback. The rest, 127.0.0.1 included, stays behind the guard.
ORIGIN_RANGE = "127.0.1.0/24"


def merge(base, changes):
    """Mappings are merged at every depth, and None removes a key of the base."""
    merged = dict(base)
    for key, value in changes.items():
        if value is None and key in base:
            del merged[key]
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = merge(base[key], value)
        else:
            merged[key] = value
    return merged


class Site:
    def __init__(self, path, ca):
        self.path, self.ca = path, ca
        self.hosts = {}
        self.home = isolation.user_directory(path / "home")
        self._serials = itertools.count(1)

    def address(self, *names):
        """The loopback address of these hosts. Policies written from now on resolve them to it."""
        known = [self.hosts[name] for name in names if name in self.hosts]
        address = known[0] if known else f"127.0.1.{len(set(self.hosts.values())) + 1}"
        self.hosts.update(dict.fromkeys(names, address))
        return address

    def unique(self, stem, suffix=""):
        return self.path / f"{stem}{next(self._serials)}{suffix}"

    def environment(self, extra=None):
        base = {"PATH": isolation.PATH, "HOME": str(self.home), "LANG": "C.UTF-8"}
        return {name: str(value) for name, value in merge(base, extra or {}).items()}

    def write_policy(self, policy, path=None, gateway=None):
        """Writes a policy that can reach the origins, and returns its path.

        A dict is merged over the defaults. Text keeps its line numbers, and is given `version`
        and `gateway` only if it has none. Bytes are written as they are.
        """
        upstream = {"ca_files": [self.ca.cert], "addresses": [ORIGIN_RANGE],
                    "hosts": dict(self.hosts)}
        defaults = {"version": 1, "gateway": {"upstream": upstream, **(gateway or {})}}
        if isinstance(policy, dict):
            plain = json.loads(json.dumps(merge(defaults, policy), default=str))
            policy = yaml.safe_dump(plain, sort_keys=False, width=1000)
        elif isinstance(policy, str):
            policy += "".join(f"\n{key}: {json.dumps(value, default=str)}\n"
                              for key, value in defaults.items()
                              if not re.search(f"^{key}:", policy, re.MULTILINE))
        path = pathlib.Path(path or self.unique("policy", ".yaml"))
        draft = path.with_suffix(".new")
        draft.write_bytes(policy if isinstance(policy, bytes) else policy.encode())
        draft.rename(path)
        return path
