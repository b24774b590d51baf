"""The E2B SDK's own tests, unchanged. They are not part of yett, so this runs only when asked:

    YETT_E2B_SOURCE=E2B/packages/js-sdk YETT_E2B_TESTS='files/ pty/' pytest -s THIS_FILE -k native
"""
import os

import pytest

from harness import need

if "YETT_E2B_SOURCE" in os.environ:
    @pytest.mark.slow
    @pytest.mark.parametrize("runtime", ["native", "gvisor"])
    def test_sdk_suite(api, runtime):
        if runtime == "gvisor":
            need("runsc")
        service = api({"sandbox": {"runtime": runtime}}, tls=True, root=True)
        done = service.sdk_tests(*os.environ.get("YETT_E2B_TESTS", "").split())
        print(done.stdout)
        assert done.returncode == 0

    @pytest.mark.slow
    def test_sdk_suite_on_three_nodes(fleet):
        nodes = fleet(root=True)
        done = nodes.balancer().sdk_tests(*os.environ.get("YETT_E2B_TESTS", "").split())
        print(done.stdout)
        assert done.returncode == 0
        assert all(node.metrics()["fleet_forwarded_total"] for node in nodes.nodes)
