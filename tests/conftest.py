import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def program():
    """Find a program that pip cannot install. CI must have it; elsewhere the test is skipped."""

    def find(name, also_in=()):
        path = shutil.which(name, path=os.pathsep.join([*map(str, also_in), os.environ["PATH"]]))
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find
