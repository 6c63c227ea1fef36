import os
import zlib

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before any test loads ONNX Runtime
pytest.register_assert_rewrite("numeric")

# Seeded and quick by default. For a longer search: pytest --hypothesis-profile=long
_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=50, **_COMMON)
settings.register_profile("long", max_examples=5000, **_COMMON)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--whole", action="store_true", help="run the long suites whole")
    parser.addoption("--record", action="store_true", help="note the reproducers that compile")


def pytest_configure(config):
    config.addinivalue_line("markers", "sampled(count): without --whole, only so many cases run")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--whole"):
        return
    suites = {}
    for item in items:
        if (mark := item.get_closest_marker("sampled")) is not None:
            suites.setdefault((item.function, *mark.args), []).append(item)
    # By a hash of the name, so that a new case leaves most of the sample as it is.
    left_out = [
        item
        for (_, count), cases in suites.items()
        for item in sorted(cases, key=lambda case: zlib.crc32(case.name.encode()))[count:]
    ]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A temporary directory, which is also the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
