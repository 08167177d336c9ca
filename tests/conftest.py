import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets. A test that asks for it is skipped without one."""
    folder = os.environ.get("KINHASH_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("KINHASH_DATA does not name a folder of real data")
    return Path(folder)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("KINHASH_SLOW"):
        pytest.skip("it is slow; `make trials` runs it")
