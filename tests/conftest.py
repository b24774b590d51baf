"""Moves the session into its namespaces. pytest loads this file first even when it is given no
path, while it would come upon e2e/conftest.py only after starting to collect."""
import pytest

pytest.register_assert_rewrite("harness")


@pytest.hookimpl(tryfirst=True)
def pytest_configure():
    from harness import isolation  # Only now, so that its assertions are rewritten.
    isolation.reexecute()
