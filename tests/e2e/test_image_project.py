"""Work on a project in an image: git, and `yett agent`."""
import re

from harness import images
from harness.agents import Project
from harness.image_runs import SMALL, ids_fixture, lines

subordinate_ids = ids_fixture()


def test_an_agent_starts_in_an_image(binary, site, yett, tmp_path):
    agent = images.tar(images.file("usr/bin/claude", "#!/bin/sh\nid -u >edited\n", 0o755))
    images.store(yett, tmp_path, SMALL, [images.system("id", "tail"), agent])
    project = Project(binary, site)
    done = project.run("claude", "--image", SMALL)
    assert lines(done) == [] and "--nested is off under --image" in done.stderr
    assert (project.path / "edited").read_text() == "0\n"


def test_git_has_the_callers_name_in_an_image(binary, site, run, yett, tmp_path):
    images.store(yett, tmp_path, SMALL, [images.system("git")])
    project = Project(binary, site)
    project.git("config", "--remove-section", "user")
    (site.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.test\n")
    lines(run("git commit -q --allow-empty -m second", "--image", SMALL,
              "--workspace", f"{project.path}:rw"))
    assert project.git("log", "-1", "--format=%an: %s") == "Ada: second\n"


def test_program_says_why_a_writable_images_loader_is_left_out(run, yett, tmp_path):
    images.store(yett, tmp_path, SMALL, [images.system("id")])
    flags = ["--image", SMALL, "--program", "/usr/bin/id"]
    done = run(["id", "-u"], *flags)
    assert done.returncode == 126 and "only with --profile strict" in done.stderr
    loader = re.search(r"it names (\S+)", done.stderr)[1]
    done = run(["id", "-u"], *flags, "--program", loader)
    assert lines(done) == ["0"] and "its loader" not in done.stderr
