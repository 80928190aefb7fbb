"""Shared by all tests. The `devices` fixture and the markers come from shardcheck's own plugin."""

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["pytester"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_litter(request):
    """MindSpore writes rank_0/ where it runs, and that must never be here."""
    yield
    assert not list(request.config.rootpath.glob("rank_*"))
