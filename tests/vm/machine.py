"""Boots Debian's own kernel under QEMU's emulation, and runs a shell script there as root.

    output = machine.boot("curl --version", files={"/ca.pem": path}, modules=["virtio_net"],
                          qemu=["-netdev", "tap,id=n,ifname=tap0,script=no,downscript=no",
                                "-device", "virtio-net-pci,netdev=n"])

The guest sees this host's /usr and /etc, read-only, so it has the same programs. All else is in
its memory, and it has no network device unless it is given one. The kernel is fetched with
`apt-get download` into build/vm, once.
"""
import fcntl
import lzma
import pathlib
import re
import stat
import subprocess
import tempfile

CACHE = pathlib.Path(__file__).resolve().parents[2] / "build" / "vm"
BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p"]
SANDBOX_MODULES = ["crc32c_generic", "nft_chain_nat", "nft_nat", "nft_ct", "nft_limit",
                   "nft_objref", "nft_reject_inet", "overlay", "loop", "ext4"]
QUEUE_MODULES = ["nfnetlink_queue", "nft_queue", "nft_compat", "xt_NFQUEUE"]
KEPT = ["*/vmlinuz*", "*/kernel/net/*", "*/kernel/fs/*", "*/kernel/lib/*", "*/kernel/crypto/*",
        "*/virtio*", "*/net_failover.ko*", "*/block/loop.ko*"]

INIT = """#!/busybox sh
set -e
for name in {modules}; do /busybox insmod /modules/$name.ko; done
/busybox mkdir /new
/busybox mount -t tmpfs -o mode=755 tmpfs /new
cd /new
/busybox mkdir -p usr etc proc sys dev tmp run root var/tmp
/busybox chmod 1777 tmp var/tmp
for name in bin sbin lib lib64; do /busybox ln -s usr/$name $name; done
for name in usr etc; do
    /busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 $name $name
done
/busybox mount -t proc proc proc
/busybox mount -t sysfs sysfs sys
/busybox mount -t devtmpfs devtmpfs dev
/busybox mount -t cgroup2 -o nsdelegate cgroup2 sys/fs/cgroup
/busybox cp -a /busybox /modules /files/* .
export PATH=/usr/sbin:/usr/bin HOME=/root
exec /busybox switch_root /new /bin/sh -c 'bash /script </dev/null 2>&1 | cat; /busybox poweroff -f'
"""


def unpack_kernel():
    """The directory that holds the kernel's package, unpacked."""
    CACHE.mkdir(parents=True, exist_ok=True)
    unpacked = CACHE / "kernel"
    with open(CACHE / "lock", "w") as lock, tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not unpacked.exists():
            depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"],
                                              text=True)
            package = re.findall(r"Depends: (linux-image-\S+)", depends)[0]
            subprocess.run(["apt-get", "-qq", "download", package], cwd=scratch, check=True)
            subprocess.run(["bash", "-o", "pipefail", "-c", "mkdir kernel && dpkg-deb "
                            '--fsys-tarfile *.deb | tar -x -C kernel --wildcards "$@"', "-", *KEPT],
                           cwd=scratch, check=True)
            pathlib.Path(scratch, "kernel").rename(unpacked)
    return unpacked


def gather_modules(kernel, names):
    """The named modules and those that they need, as {name: bytes} in the order to load them."""
    paths = {path.name.split(".")[0].replace("-", "_"): path for path in kernel.rglob("*.ko*")}
    ordered = {}

    def add(name):
        if name in ordered or name not in paths:  # What is absent is built in.
            return
        data = paths[name].read_bytes()
        if paths[name].suffix == ".xz":
            data = lzma.decompress(data)
        for needed in re.findall(rb"\0depends=([^\0]*)", data)[0].decode().split(","):
            add(needed.replace("-", "_"))
        ordered[name] = data

    for name in names:
        add(name)
    return ordered


def archive(files):
    """An initramfs (cpio's "newc" form) of {path: bytes}, with every file executable."""
    entries = {}
    for path, data in files.items():
        for parent in reversed(pathlib.PurePosixPath(path).parents[:-1]):
            entries[str(parent)] = (stat.S_IFDIR | 0o755, b"")
        entries[path] = (stat.S_IFREG | 0o755, data)
    entries["TRAILER!!!"] = (0, b"")
    out = bytearray()
    for number, (path, (mode, data)) in enumerate(entries.items(), 1):
        name = path.encode() + b"\0"
        fields = [number, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name), 0]
        for part in (b"070701" + b"".join(b"%08x" % field for field in fields) + name, data):
            out += part
            out += bytes(-len(out) % 4)
    return bytes(out)


def boot(script, files=None, modules=(), spare_modules=(), qemu=(), timeout=300):
    """Returns what the script printed. `files` maps paths in the guest to paths here. `modules`
    are loaded first; the script may load `spare_modules` with `/busybox insmod /modules/NAME.ko`.
    """
    kernel = unpack_kernel()
    loaded = [*BOOT_MODULES, *modules]
    contents = {
        "init": INIT.format(modules=" ".join(gather_modules(kernel, loaded))).encode(),
        "busybox": pathlib.Path("/bin/busybox").read_bytes(),
        "files/script": script.encode(),
    }
    for name, data in gather_modules(kernel, [*loaded, *spare_modules]).items():
        contents[f"modules/{name}.ko"] = data
    for path, source in (files or {}).items():
        contents["files" + path] = pathlib.Path(source).read_bytes()
    with tempfile.NamedTemporaryFile() as initramfs:
        initramfs.write(archive(contents))
        initramfs.flush()
        argv = ["qemu-system-x86_64", "-accel", "tcg", "-m", "1024", "-nodefaults", "-no-reboot",
                "-display", "none", "-serial", "stdio", "-kernel", next(kernel.rglob("vmlinuz*")),
                "-initrd", initramfs.name, "-append", "console=ttyS0 loglevel=1 panic=-1 "
                "mitigations=off cryptomgr.notests", *qemu]
        for name in ("usr", "etc"):
            argv += ["-virtfs", f"local,path=/{name},mount_tag={name},security_model=none,"
                     "readonly=on,multidevs=remap"]
        try:
            output = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                    timeout=timeout, check=True).stdout
        except subprocess.TimeoutExpired as expired:
            output = (expired.stdout or b"") + b"\nThe guest ran out of time.\n"
    return output.decode(errors="replace").replace("\r\n", "\n")
