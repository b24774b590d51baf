"""Moves the session into its namespaces. pytest loads this file first even when it is given no
path, while it would come upon e2e/conftest.py only after starting to collect."""
import pytest

pytest.register_assert_rewrite("harness")


@pytest.hookimpl(tryfirst=True)
def pytest_configure():
    from harness import isolation  # Only now, so that its assertions are rewritten.
    isolation.reexecute()


def pytest_sessionfinish(session, exitstatus):
    """ctest runs every file, and a file may hold only tests that another command runs."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and reporter.stats.get("deselected"):
        session.exitstatus = pytest.ExitCode.OK
