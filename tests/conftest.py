import gc

import pytest
from hypothesis import HealthCheck, settings

from zmixfw import list_parts, registry

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all the tests and libraries


@pytest.fixture(autouse=True)
def forget_registrations():
    list_parts()  # loads the built-in parts
    entries = list(registry.get_registry().entries)
    yield
    registry.get_registry().entries = entries
