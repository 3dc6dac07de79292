import os

import pytest

from tests.support.redis import redis_server  # noqa: F401


@pytest.fixture(autouse=True)
def _no_collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
