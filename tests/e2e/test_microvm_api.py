"""`yett api` on a microVM template."""
import pytest

from harness import images
from harness.image_runs import PROGRAMS, SMALL, ids_fixture
from harness.microvm import settings_fixture

settings = settings_fixture()
subordinate_ids = ids_fixture()


@pytest.mark.vm
def test_a_pause_keeps_memory_only_if_asked(api, settings, yett, site, tmp_path):
    data = site.home / "data"
    environment = {"XDG_DATA_HOME": data}
    images.store(lambda *words, **options: yett(*words, **options, env=environment), tmp_path,
                 SMALL, [images.system(*PROGRAMS)])
    service = api({**settings, "sandbox": {"runtime": "microvm", "image": SMALL}}, env=environment)
    box = service.create()
    path = f"/sandboxes/{box['sandboxID']}"
    assert service.inside(box, "POST", "/files?path=/tmp/file", b"file\n",
                          {"Content-Type": "application/octet-stream"}).status in (200, 201)
    service.shell(box, "echo memory >/dev/shm/kept")
    for memory, expected in ((True, ["file", "memory"]), (False, ["file"])):
        assert service.call("POST", f"{path}/pause", {"memory": memory}).status == 204
        assert service.call("POST", f"{path}/connect", {"timeout": 120}).status in (200, 201)
        assert service.shell(box, "cat /tmp/file /dev/shm/kept || true").split() == expected
