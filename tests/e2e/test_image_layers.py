"""Layers that try to reach outside themselves or past a limit, and whose files they become."""
import os
import pathlib
import stat
import tarfile

import pytest

from harness import images, isolation
from harness.images import directory, file, hardlink, symlink, tar
from harness.process import need_root


@pytest.fixture(autouse=True)
def ids(tmp_path, cleanup):
    cleanup.enter_context(images.subordinate_ids(tmp_path))


@pytest.fixture
def outside(tmp_path):
    """A directory that the user could write, and that must stay as it is."""
    path = tmp_path / "outside"
    path.mkdir()
    (path / "victim").write_text("untouched")
    isolation.give_to_user(path)
    before = images.describe(path), path.stat(), (path / "victim").stat().st_ctime_ns
    yield path
    assert images.describe(path) == before[0]
    assert path.stat().st_ctime_ns == before[1].st_ctime_ns
    assert (path / "victim").stat().st_ctime_ns == before[2]


@pytest.fixture
def unpack(yett, tmp_path):
    def run(*layers):
        images.store(yett, tmp_path, "hostile", layers)
        image, = images.stored(yett, unprivileged=True).values()
        return image
    return run


@pytest.fixture
def refused(yett, site):
    def check(text, *layers):
        done = yett("image", "import", images.layout(site.unique("layout"), layers), "hostile",
                    unprivileged=True)
        assert done.returncode == 1 and text in done.stderr, done.stderr
        assert not list(site.home.glob(".local/share/yett/images/*/*"))
        return done.stderr
    return check


@pytest.mark.parametrize("split", [False, True], ids=["one layer", "two layers"])
@pytest.mark.parametrize("prefix", ["", "../" * 12], ids=["absolute", "relative"])
def test_links_lead_only_inside_the_image(unpack, outside, tmp_path, split, prefix):
    links = [symlink("dir", f"{prefix}{outside}"), symlink("dir2", f"{prefix}{outside}"),
             symlink("file", f"{prefix}{outside}/victim"),
             symlink("owned", f"{prefix}{outside}/victim", uid=5)]
    writes = [file("dir/new"), file("dir/.wh.victim"), file("dir/.wh..wh..opq"),
              file("file", "overwritten"), directory("dir2", 0o777), hardlink("twin", "owned"),
              file(f"{outside}/absolute")]
    image = unpack(*([tar(*links), tar(*writes)] if split else [tar(*links, *writes)]))
    tree, inside = images.merged(image, tmp_path), str(outside)[1:]
    assert {f"{inside}/new", f"{inside}/absolute"} <= set(tree)
    assert tree["file"]["content"] == images.digest(b"overwritten") and "target" in tree["twin"]


def test_paths_and_hard_links_cannot_leave(refused, outside):
    up = "../" * 12
    refused("'..'", tar(file(f"{up}{outside}/victim", "overwritten")))
    refused("'..'", tar(hardlink("twin", f"{up}{outside}/victim")))
    refused("no file of the image", tar(hardlink("twin", outside / "victim")))
    refused("no file of the image", tar(symlink("dir", outside), hardlink("twin", "dir/victim")))
    refused("root must be a directory", tar(symlink(".", outside), file("victim")))
    for name in (".wh...", ".wh..", ".wh."):
        refused("names no file", tar(file("a/b")), tar(file(f"a/{name}")))


def test_a_hard_link_leaves_a_shared_layer_alone(unpack):
    top, lower = unpack(tar(file("shared", "x")), tar(hardlink("twin", "shared")))["layers"]
    assert (os.stat(f"{lower}/shared").st_nlink, os.stat(f"{top}/twin").st_nlink) == (1, 2)


def test_no_device_and_no_overlay_attribute_is_made(unpack):
    marks = {f"SCHILY.xattr.{space}.overlay.{name}": value for space in ("user", "trusted")
             for name, value in (("opaque", "y"), ("redirect", "/etc"))}
    layer, = unpack(tar(
        images.entry("null", tarfile.CHRTYPE, devmajor=1, devminor=3),
        images.entry("whiteout", tarfile.CHRTYPE), images.entry("disk", tarfile.BLKTYPE),
        directory("marked", pax_headers={**marks, "SCHILY.xattr.user.kept": "1"})))["layers"]
    assert os.listdir(layer) == ["marked"] and os.listxattr(f"{layer}/marked") == ["user.kept"]


def test_an_opaque_root_hides_all_beneath(unpack, tmp_path):
    image = unpack(tar(file("old"), file("etc/old")), tar(file("etc/new"), file(".wh..wh..opq")))
    assert set(images.merged(image, tmp_path)) == {"etc", "etc/new"}


def test_limits_hold_on_both_sides(refused, unpack):
    huge, _ = file("huge")
    huge.size = (64 << 30) + 1
    refused("limit of 64 GiB", huge.tobuf(tarfile.GNU_FORMAT))
    refused("limit of 256 directories", tar(file("d/" * 256 + "f")))
    refused("longer than 4095", tar(file(("d" * 200 + "/") * 21 + "f")))
    refused("too long", tar(file("n" * 256)))
    refused("40 symbolic links", tar(symlink("loop", "loop"), file("loop/f")))
    unpack(tar(file("d/" * 255 + "f"), file("n" * 255)))
    assert len(unpack(*[tar(file("same"))] * 256)["layers"]) == 256


def test_damaged_archives_are_refused_and_names_are_escaped(refused):
    refused("not a whole tar", tar(file("cut", bytes(5000)))[:2000])
    refused("not a whole tar", b"not a tar" * 200)
    assert "\x1b" not in refused("not a directory", tar(file("\x1b[2J"), file("\x1b[2J/f")))


OWNED = tar(file("su", mode=0o4755), file("mail", uid=8, gid=12), file("far", uid=1 << 20),
            directory("closed", 0, uid=9), file("closed/file"))


@pytest.mark.parametrize("unprivileged", [True, False], ids=["user", "root"])
def test_owners_are_mapped_and_removable(yett, tmp_path, site, unprivileged):
    need_root()
    options = {"unprivileged": unprivileged,
               "env": {} if unprivileged else {"XDG_DATA_HOME": tmp_path / "of-root"}}
    (tmp_path / "root.tar").write_bytes(OWNED)
    assert yett("image", "import", "root.tar", "owned", **options).returncode == 0
    layer = pathlib.Path(images.stored(yett, **options)["docker.io/library/owned:latest"]
                         ["layers"][0])
    root, first = (isolation.UID, images.FIRST_SUBORDINATE_ID) if unprivileged else (
        0x70000000, 0x70000001)
    assert [(layer / name).stat().st_uid for name in ("su", "mail", "far")] == [
        root, first + 7, first + 65533]
    assert (layer / "su").stat().st_mode & stat.S_ISUID
    assert stat.S_IMODE(layer.parents[1].stat().st_mode) == 0o700
    assert yett("image", "rm", "owned", **options).returncode == 0
    assert not os.listdir(layer.parent)


@pytest.mark.parametrize("words, status, text", [
    (["rm", "absent"], 1, "there is no image absent:latest"),
    (["pull", "Python"], 1, "lower-case"),
    (["pull", "https://registry.test/app"], 1, "leave out the scheme"),
    (["import", "absent.tar", "a"], 1, "No such file"),
    (["import", "/dev/null", "a"], 1, "empty"),
    (["import", "/usr", "a"], 1, "neither an OCI layout"),
    (["import", "only-one"], 2, "FILE NAME"),
    ([], 2, "pull, import"),
])
def test_mistakes_are_named(yett, words, status, text):
    done = yett("image", *words, unprivileged=True)
    assert done.returncode == status and text in done.stderr, done.stderr
