"""Images that other tools made, through a real registry, and back."""
import json
import os
import subprocess

import pytest

from harness import images, isolation, need
from harness.images import directory, file, hardlink, symlink, tar
from harness.process import free_port
from harness.registries import LOGIN, PASSWORD, USER, Registry

LAYERS = [
    tar(directory("usr"), directory("usr/bin"), symlink("bin", "usr/bin"),
        symlink("absolute", "/usr/bin"), directory("tmp", 0o1777),
        file("usr/bin/su", "su", 0o4755), hardlink("usr/bin/su2", "usr/bin/su"),
        directory("home", 0o750, uid=1000, gid=50), file("home/notes", "n", 0o2710, uid=7, gid=8),
        file("home/gr\u00fc\u00dfe e\u0301", "x", pax_headers={"SCHILY.xattr.user.note": "kept"}),
        file("home/" + "long" * 50, os.urandom(300_000)), file("locked", "secret", 0),
        images.entry("pipe", b"6", mode=0o600),
        *(file(name, name) for name in ("gone", "tree/a/b", "opaque/old", "opaque/sub/old",
                                        "was_dir/x", "was_file", "redone/old", "lower"))),
    tar(file(".wh.gone"), file(".wh.tree"), file("fresh/.wh.never_was"),
        directory("opaque"), file("opaque/.wh..wh..opq"), file("opaque/sub/new"),
        file("was_dir", "now a file"), file("was_dir/.wh.x"),
        directory("was_file"), file("was_file/x"),
        file(".wh.redone"), directory("redone"), file("redone/new"),
        file("tmp/no_parent_entry"), file("home/deep/er/file"),
        file("bin/through_link"), file("absolute/through_link_too"),
        hardlink("link_to_lower", "lower"), file("twice", "1"), file("twice", "2")),
    tar(),
    tar(file("tree/back", "again")),
]


@pytest.fixture(autouse=True)
def ids(tmp_path, cleanup):
    cleanup.enter_context(images.subordinate_ids(tmp_path))


@pytest.fixture
def registry(site, origin, spawn):
    return Registry(site, origin, spawn)


@pytest.fixture
def tool(tmp_path):
    def run(program, *arguments):
        done = subprocess.run([need(program), *map(str, arguments)], cwd=tmp_path, text=True,
                              capture_output=True, timeout=120,
                              env={"PATH": isolation.PATH, "HOME": str(tmp_path / "tools")})
        assert done.returncode == 0, done.stderr
        return done.stdout
    return run


@pytest.fixture
def copy(tool):
    login = f"{USER}:{PASSWORD}"
    return lambda *arguments: tool(
        "skopeo", "--insecure-policy", "copy", "--src-tls-verify=false", "--dest-tls-verify=false",
        "--src-creds", login, "--dest-creds", login, *arguments)


@pytest.fixture
def image(yett):
    def run(*arguments, **options):
        done = yett("image", *arguments, unprivileged=True, **options)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout
    return run


@pytest.fixture
def only_tree(yett, tmp_path):
    def read():
        only, = images.stored(yett, unprivileged=True).values()
        return images.merged(only, tmp_path)
    return read


@pytest.fixture
def umoci_tree(tool, site):
    def unpack(layout):
        bundle = site.unique("bundle")
        tool("umoci", "unpack", "--image", layout, bundle)
        return images.describe(bundle / "rootfs")
    return unpack


@pytest.fixture
def made(tool, tmp_path):
    """An OCI layout from umoci: the layers above, and one that it finds by comparing trees."""
    tool("umoci", "init", "--layout", "made")
    tool("umoci", "new", "--image", "made:1")
    for layer in LAYERS:
        (tmp_path / "layer.tar").write_bytes(layer)
        tool("umoci", "raw", "add-layer", "--image", "made:1", "layer.tar")
    tool("umoci", "unpack", "--image", "made:1", "edit")
    (tmp_path / "edit/rootfs/home/notes").unlink()
    (tmp_path / "edit/rootfs/added").write_text("added")
    os.link(tmp_path / "edit/rootfs/added", tmp_path / "edit/rootfs/tmp/added")
    tool("umoci", "repack", "--image", "made:1", "edit")
    subprocess.run(["chmod", "-R", "a+rX", tmp_path / "made"], check=True)
    return "made:1"


@pytest.mark.parametrize("flags", [[], ["--format=v2s2"], ["--dest-compress-format=zstd"]],
                         ids=["oci", "docker", "zstd"])
def test_a_pulled_tree_equals_umocis(registry, made, copy, image, only_tree, umoci_tree, flags):
    name = f"{registry.host}/public/made:1"
    copy(*flags, f"oci:{made}", f"docker://{name}")
    registry.blobs.requests.clear()
    image("pull", name)
    tree = only_tree()
    assert tree == umoci_tree(made)
    assert tree["lower"]["names"] == ["link_to_lower", "lower"] and "gone" not in tree
    fetched = [(registry.root / request.target[1:]).read_bytes()
               for request in registry.blobs.requests]
    assert any(blob.startswith(b"\x28\xb5\x2f\xfd") for blob in fetched) == ("zstd" in str(flags))
    assert not any("authorization" in request.headers for request in registry.blobs.requests)


def test_an_index_from_buildah(registry, tool, tmp_path, copy, image, only_tree, umoci_tree):
    def buildah(*arguments):
        return tool("buildah", "--root", tmp_path / "b", "--runroot", tmp_path / "br",
                    "--storage-driver=vfs", *arguments).strip()

    buildah("manifest", "create", "list")
    for architecture in ("s390x", images.ARCHITECTURE):
        (tmp_path / "which").write_text(architecture)
        container = buildah("from", "scratch")
        buildah("copy", "--chown=5:6", container, "which", "/etc/which")
        buildah("config", "--arch", architecture, container)
        buildah("commit", "--manifest", "list", container)
    name = f"{registry.host}/public/both"
    buildah("manifest", "push", "--all", "--tls-verify=false", f"--creds={USER}:{PASSWORD}",
            f"--digestfile={tmp_path}/digest", "list", f"docker://{name}")
    image("pull", f"{name}@{(tmp_path / 'digest').read_text()}")
    copy(f"docker://{name}", "oci:back:1")
    tree = only_tree()
    assert tree == umoci_tree("back:1")
    assert tree["etc/which"]["content"] == images.digest(images.ARCHITECTURE.encode())


def test_others_read_what_was_pushed(registry, made, tool, copy, yett, image, umoci_tree, tmp_path):
    name = f"{registry.host}/team/made:2"
    image("import", "made", "mine")
    refused = yett("image", "push", "mine", name, unprivileged=True)
    assert refused.returncode == 1 and f"docker login {registry.host}" in refused.stderr

    (tmp_path / "auth.json").write_text(json.dumps({"auths": {registry.host: {"auth": LOGIN}}}))
    env = {"REGISTRY_AUTH_FILE": tmp_path / "auth.json"}
    digest = image("push", "mine", name, env=env).strip()
    assert image("push", "mine", name, env=env).strip() == digest
    copy(f"docker://{registry.host}/team/made@{digest}", "oci:back:1")
    assert umoci_tree("back:1") == umoci_tree(made)
    assert yett("image", "pull", name, unprivileged=True).returncode == 1
    image("pull", name, env=env)
    assert len({each["id"] for each in images.stored(yett, unprivileged=True).values()}) == 1


def test_a_large_layer_goes_both_ways_over_tls(site, nginx, spawn, image, only_tree, tmp_path):
    port = free_port()
    (tmp_path / "open.yml").write_text(json.dumps({
        "version": "0.1", "storage": {"filesystem": {"rootdirectory": str(tmp_path / "blobs")}},
        "http": {"addr": f"127.0.0.1:{port}", "relativeurls": True}}))
    spawn([need("docker-registry"), "serve", tmp_path / "open.yml"], port=port)
    front = nginx("registry.test", f"location / {{ proxy_pass http://127.0.0.1:{port}; }}")
    content, name = os.urandom(24 << 20), "registry.test/large"
    (tmp_path / "root.tar").write_bytes(tar(file("large", content)))
    image("import", "root.tar", name)
    image("push", "--policy", site.write_policy({}), name)
    image("rm", name)
    image("pull", "--policy", site.write_policy({}), name)
    assert only_tree()["large"]["content"] == images.digest(content)
    assert sum(line.startswith("PUT ") for line in front.requests) == 3


def test_with_one_id_a_push_keeps_the_true_owners(registry, made, copy, image, only_tree,
                                                  umoci_tree, tmp_path):
    (tmp_path / "auth.json").write_text(json.dumps({"auths": {registry.host: {"auth": LOGIN}}}))
    name = f"{registry.host}/team/one"
    with images.subordinate_ids(tmp_path, count=0):
        image("import", "made", name)
        assert {facts["owner"] for facts in only_tree().values()} == {(0, 0)}
        image("push", name, env={"REGISTRY_AUTH_FILE": tmp_path / "auth.json"})
    copy(f"docker://{name}", "oci:back:1")
    assert umoci_tree("back:1") == umoci_tree(made)
    # Opening it with more ids unpacks it again.
    image("push", name, env={"REGISTRY_AUTH_FILE": tmp_path / "auth.json"})
    assert only_tree() == umoci_tree(made)


@pytest.mark.parametrize("form, packer", [("docker-archive", "cat"), ("docker-archive", "gzip"),
                                          ("oci-archive", "zstd")])
def test_archives_from_skopeo_are_imported(made, tool, image, only_tree, umoci_tree, tmp_path,
                                           form, packer):
    tool("skopeo", "--insecure-policy", "copy", f"oci:{made}", f"{form}:saved.tar:saved")
    with open(tmp_path / "saved.tar", "rb") as saved, \
            subprocess.Popen([need(packer)], stdin=saved, stdout=subprocess.PIPE) as packing:
        image("import", "-", "saved", stdin=packing.stdout)
    assert only_tree() == umoci_tree(made)
    assert "layers removed: 0 " in image("prune")
