import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("numeric")

# Seeded and quick by default. For a longer search: pytest --hypothesis-profile=long
_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=50, **_COMMON)
settings.register_profile("long", max_examples=5000, **_COMMON)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--all-witnesses", action="store_true", help="compile every limit's witness")


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A temporary directory, which is also the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
