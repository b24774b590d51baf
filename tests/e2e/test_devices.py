"""--device, by path and by a CDI file that stands in for a GPU's."""
import json

import pytest
import yaml

from harness import need
from harness.image_runs import ids_fixture, lines, store_fixture
from harness.sandboxes import caller_fixture

caller = caller_fixture()
subordinate_ids = ids_fixture()
store = store_fixture()


def write_cdi(tmp_path, dump, library_folder):
    (tmp_path / "cdi").mkdir()
    (tmp_path / "cdi/broken.json").write_text("{")
    (tmp_path / "libgpu.so.1.2").write_text("driver\n")
    hook = {"hookName": "createContainer", "path": "/usr/bin/cdi-hook"}
    spec = {"cdiVersion": "0.6.0", "kind": "example.com/gpu", "devices": [
        {"name": name, "containerEdits": {"env": [f"GPU={name}"], "deviceNodes": [
            {"path": f"/dev/gpus/{name}", "hostPath": "/dev/zero"}]}} for name in ("0", "1")],
        "containerEdits": {
            "mounts": [{"hostPath": str(tmp_path / "libgpu.so.1.2"), "options": ["ro", "bind"],
                        "containerPath": f"{library_folder}/libgpu.so.1.2"}],
            "hooks": [{**hook, "args": ["cdi-hook", "create-symlinks", "--link",
                                        f"libgpu.so.1.2::{library_folder}/libgpu.so"]},
                      {**hook, "args": ["cdi-hook", "update-ldcache", "--folder", library_folder]},
                      {**hook, "args": ["cdi-hook", "other"]}]}}
    (tmp_path / f"cdi/gpu.{dump.__module__}").write_text(dump(spec))
    return {"CDI_SPEC_DIRS": tmp_path / "cdi"}


USE = ("echo $GPU $(ls /dev/gpus); echo x >/dev/gpus/1 && test -c /dev/gpus/1 && "
       "cat {0}/libgpu.so; echo >{0}/libgpu.so || echo read-only $LD_LIBRARY_PATH")


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump], ids=["json", "yaml"])
def test_a_cdi_name_brings_its_nodes_files_links_and_variables(caller, tmp_path, dump):
    done = caller(USE.format("/driver"), "--device", "example.com/gpu=1",
                  env=write_cdi(tmp_path, dump, "/driver"))
    assert lines(done) == ["1 1", "driver", "read-only"]
    assert "hook /usr/bin/cdi-hook other is not run" in done.stderr


def test_an_image_gets_the_libraries_in_its_own_system(caller, store, tmp_path):
    done = caller(USE.format("/usr/lib/gpu"), *store(), "--device", "example.com/gpu=1",
                  env=write_cdi(tmp_path, json.dumps, "/usr/lib/gpu"))
    assert lines(done) == ["1 1", "driver", "read-only /usr/lib/gpu"]


def test_a_path_appears_beneath_dev(caller, tmp_path):
    (tmp_path / "sensor").symlink_to("/dev/zero")
    assert caller("head -c 3 /dev/sensor", "--device", tmp_path / "sensor").stdout == "\0\0\0"


@pytest.mark.parametrize("flags, words", [
    (["--device", "example.com/gpu=7"], "of that kind there are: 0, 1"),
    (["--device", "other.com/gpu=all"], "broken.json"),
    (["--device", "/etc/hosts"], "is not a device"),
    (["--device", "/dev/absent"], "No such file"),
    (["--device", "example.com/gpu=0", "--runtime", "gvisor"], "only NVIDIA's devices"),
])
def test_what_cannot_be_passed_stops_the_launch(run, tmp_path, flags, words):
    if "gvisor" in flags:
        need("runsc")
    done = run("true", *flags, env=write_cdi(tmp_path, json.dumps, "/driver"))
    assert done.returncode == 125 and words in done.stderr
