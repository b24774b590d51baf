"""Small images, and subordinate ids for the unprivileged user.

    def test_it(yett, tmp_path, cleanup):
        cleanup.enter_context(images.subordinate_ids(tmp_path))
        images.store(yett, tmp_path, "small", [images.system("cat", "id")], {"User": "user"})

A layer is a tar's bytes. `tar()` makes one from entries, and `system()` from the host's programs.
"""
import contextlib
import functools
import gzip
import hashlib
import io
import json
import os
import pathlib
import platform
import re
import subprocess
import tarfile
import tempfile

from . import isolation
from .process import need, need_root

FIRST_SUBORDINATE_ID = 300000
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
MTIME = 1_700_000_000


@contextlib.contextmanager
def subordinate_ids(directory, count=65536):
    """Covers /etc/subuid and /etc/subgid, in the test file's own mount namespace. With a count of
    0 the user has none, which is also so without this."""
    need_root()
    need("newuidmap")
    directory = pathlib.Path(tempfile.mkdtemp(dir=directory))
    with contextlib.ExitStack() as stack:
        for path in ("/etc/subuid", "/etc/subgid"):
            isolation.cover(need(path), directory,
                            f"tester:{FIRST_SUBORDINATE_ID}:{count}\n" if count else "")
            stack.callback(subprocess.run, ["umount", "--lazy", path], check=True)
        yield


def entry(name, kind, data=b"", **attributes):
    """The attributes are TarInfo's: mode, uid, gid, linkname, pax_headers ..."""
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), MTIME
    for key, value in attributes.items():
        setattr(info, key, value)
    return info, data


def file(name, data=b"", mode=0o644, **attributes):
    data = data.encode() if isinstance(data, str) else data
    return entry(name, tarfile.REGTYPE, data, mode=mode, **attributes)


def directory(name, mode=0o755, **attributes):
    return entry(name, tarfile.DIRTYPE, mode=mode, **attributes)


def symlink(name, target, **attributes):
    return entry(name, tarfile.SYMTYPE, linkname=str(target), mode=0o777, **attributes)


def hardlink(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=str(target))


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


@functools.cache
def system(*programs):
    """A root file system with /bin/sh, these programs of the host and their libraries. It has the
    users root and `user` (1000)."""
    paths = {f"usr/bin/{os.path.basename(name)}": need(name) for name in ("sh", *programs)}
    listing = subprocess.run(["ldd", *paths.values()], capture_output=True, text=True).stdout
    for library in re.findall(r"(/\S+) \(0x", listing):
        paths["usr/" + library.removeprefix("/usr").lstrip("/")] = library
    return tar(
        *map(directory, ("etc", "home", "usr", "usr/bin", "usr/lib", "usr/lib64", "var")),
        *(symlink(name, f"usr/{name}") for name in ("bin", "lib", "lib64")),
        directory("tmp", 0o1777), directory("root", 0o700),
        directory("home/user", uid=1000, gid=1000),
        file("etc/passwd", "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n"),
        file("etc/group", "root:x:0:\nuser:x:1000:\n"),
        *(file(name, pathlib.Path(source).read_bytes(), os.stat(source).st_mode & 0o7777)
          for name, source in paths.items()))


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def add_blob(blobs, media_type, content):
    """Adds bytes, or a JSON document, to a dict by digest. Returns the descriptor."""
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    blobs[digest(data)] = data
    return {"mediaType": media_type, "digest": digest(data), "size": len(data)}


def manifest(blobs, layers, settings=None, **config):
    """Adds an image's layers and config to `blobs`, and returns its manifest."""
    config = {"architecture": ARCHITECTURE, "os": "linux", "config": settings or {},
              "rootfs": {"type": "layers", "diff_ids": [digest(layer) for layer in layers]},
              **config}
    return {"schemaVersion": 2, "mediaType": MANIFEST, "config": add_blob(blobs, CONFIG, config),
            "layers": [add_blob(blobs, LAYER, gzip.compress(layer, 1, mtime=0))
                       for layer in layers]}


def layout(path, layers, settings=None, **config):
    """Writes an OCI layout with the tag `latest`. `settings` has User, Env, Cmd and the like."""
    blobs = {}
    top = add_blob(blobs, MANIFEST, manifest(blobs, layers, settings, **config))
    top["annotations"] = {"org.opencontainers.image.ref.name": "latest"}
    (path / "blobs/sha256").mkdir(parents=True)
    for name, data in blobs.items():
        (path / "blobs" / name.replace(":", "/")).write_bytes(data)
    (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    (path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [top]}))
    return path


def store(yett, tmp_path, name, layers, settings=None, unprivileged=True, **options):
    """Imports an image into the store of the unprivileged user, or of root."""
    path = isolation.user_directory(tempfile.mkdtemp(dir=tmp_path))
    done = yett("image", "import", layout(path, layers, settings), name,
                unprivileged=unprivileged, **options)
    assert done.returncode == 0, done.stderr
    return name


def stored(yett, **options):
    """What `yett image ls` knows, by full name."""
    done = yett("image", "ls", "--json", **options)
    assert done.returncode == 0, done.stderr
    return {image["name"]: image for image in map(json.loads, done.stdout.splitlines())}


def describe(root, host_ids=lambda number: number):
    """Every entry of a tree: its type and mode, owner, content, time and other names."""
    tree, inodes = {}, {}
    for path in sorted(pathlib.Path(root).rglob("*")):
        status, name = path.lstat(), str(path.relative_to(root))
        facts = {"mode": oct(status.st_mode),
                 "owner": (host_ids(status.st_uid), host_ids(status.st_gid))}
        if path.is_symlink():
            facts["target"] = os.readlink(path)
        elif path.is_file():
            facts.update(content=digest(path.read_bytes()), mtime=int(status.st_mtime),
                         names=inodes.setdefault(status.st_ino, []),
                         attributes={key: os.getxattr(path, key) for key in os.listxattr(path)})
            facts["names"].append(name)
        tree[name] = facts
    return tree


def inside_id(host_id):
    """For the unprivileged user's files, under subordinate_ids()."""
    return 0 if host_id == isolation.UID else host_id - FIRST_SUBORDINATE_ID + 1


def merged(image, tmp_path):
    """describe() of a stored image of the unprivileged user, as the kernel's overlayfs shows it."""
    need_root()
    top, empty = (tempfile.mkdtemp(dir=tmp_path) for _ in range(2))
    lower = ":".join([*image["layers"], empty])
    subprocess.run(["mount", "-t", "overlay", "-o", f"ro,userxattr,lowerdir={lower}", "image", top],
                   check=True)
    try:
        return describe(top, inside_id)
    finally:
        subprocess.run(["umount", top], check=True)
