"""Work on a project in an image: git, and `yett agent`."""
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
