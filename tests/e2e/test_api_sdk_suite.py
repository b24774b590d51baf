"""The E2B SDK's own tests, unchanged. They are not part of yett, so this runs only when asked:

    YETT_E2B_SOURCE=E2B/packages/js-sdk YETT_E2B_TESTS='files/ pty/' pytest -s THIS_FILE -k native

The packages that its package.json lists must be installed in $YETT_TOOLS/e2b-tests.
"""
import os

import pytest

from harness import images
from harness.image_runs import ids_fixture, runtime_fixture
from harness.microvm import BOOT_SECONDS, api_fixture, settings_fixture

settings = settings_fixture()
subordinate_ids = ids_fixture()
microvm_api = api_fixture()
runtime = runtime_fixture()


def run_suite(service, *flags):
    done = service.sdk_tests(*flags, *os.environ.get("YETT_E2B_TESTS", "").split())
    print(done.stdout)
    assert done.returncode == 0


if "YETT_E2B_SOURCE" in os.environ:
    @pytest.mark.slow
    def test_sdk_suite(api, runtime):
        sandbox = {"runtime": "gvisor" if runtime else "native"}
        run_suite(api({"sandbox": sandbox}, tls=True, root=True))

    @pytest.mark.slow
    def test_sdk_suite_on_a_microvm(microvm_api):
        # Some of the tests wait a fixed time for a program, so the snapshot has those in memory.
        template = {"pool": 1, "env": ["PATH=/usr/bin:/usr/sbin:/opt"],
                    "ready": ["bash", "-lc", "cat; sleep 0; python -m http.server --help"]}
        python = images.tar(images.symlink("opt/python", "/usr/bin/python3"))
        service = microvm_api(template, python, tls=True)
        service.await_pool(1, BOOT_SECONDS)
        run_suite(service, "--maxWorkers=1", "--testTimeout=120000")

    @pytest.mark.slow
    @pytest.mark.parametrize("balanced", ["requests", "connections"])
    def test_sdk_suite_on_three_nodes(fleet, balanced):
        nodes = fleet(root=True, tls=balanced == "connections")
        done = nodes.balancer().sdk_tests(*os.environ.get("YETT_E2B_TESTS", "").split())
        print(done.stdout)
        assert done.returncode == 0
        assert all(node.metrics()["fleet_forwarded_total"] for node in nodes.nodes)
