"""`yett api` on a microVM template."""
import pytest

from harness import images
from harness.image_runs import PROGRAMS, SMALL, ids_fixture
from harness.microvm import settings_fixture

settings = settings_fixture()
subordinate_ids = ids_fixture()


@pytest.fixture
def service(api, settings, yett, site, tmp_path):
    environment = {"XDG_DATA_HOME": site.home / "data"}
    images.store(lambda *words, **options: yett(*words, **options, env=environment), tmp_path,
                 SMALL, [images.system(*PROGRAMS, "mkfifo")])
    return api({**settings, "sandbox": {"runtime": "microvm", "image": SMALL}}, env=environment)


@pytest.mark.vm
def test_a_variable_survives_a_fork_and_the_copies_then_differ(service):
    box = service.create()
    service.shell(box, """cd /tmp; mkfifo in out; value=kept
        while read word <in; do value=$value-$word; echo $value >out; done >/dev/null 2>&1 &""")
    answer = service.call("POST", f"/sandboxes/{box['sandboxID']}/fork", {"count": 2})
    assert answer.status == 201, answer.body
    for word, copy in zip(("one", "two"), answer.json, strict=True):
        assert service.shell(copy["sandbox"], f"cd /tmp; echo {word} >in; cat out").split() == [
            f"kept-{word}"]


@pytest.mark.vm
def test_a_pause_keeps_memory_only_if_asked(service):
    box = service.create()
    path = f"/sandboxes/{box['sandboxID']}"
    assert service.inside(box, "POST", "/files?path=/tmp/file", b"file\n",
                          {"Content-Type": "application/octet-stream"}).status in (200, 201)
    service.shell(box, "echo memory >/dev/shm/kept")
    for memory, expected in ((True, ["file", "memory"]), (False, ["file"])):
        assert service.call("POST", f"{path}/pause", {"memory": memory}).status == 204
        assert service.call("POST", f"{path}/connect", {"timeout": 120}).status in (200, 201)
        assert service.shell(box, "cat /tmp/file /dev/shm/kept || true").split() == expected
