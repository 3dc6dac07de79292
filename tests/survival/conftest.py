from contextlib import AsyncExitStack

import pytest

from tests.support.redis import RedisServer


@pytest.fixture
async def redis(cleanup, tmp_path):
    return await _redis(cleanup, tmp_path)


async def _redis(cleanup: AsyncExitStack, folder):
    server = RedisServer(folder)
    await server.start()
    cleanup.push_async_callback(server.kill)
    return server


@pytest.fixture(params=["memory", "sqlite", "redis"])
async def store(request, cleanup, tmp_path):
    """What `--store` would be given."""
    if request.param == "redis":
        return (await _redis(cleanup, tmp_path)).url
    return "memory" if request.param == "memory" else str(tmp_path / "data" / "gateway.db")


durable = pytest.mark.parametrize("store", ["sqlite", "redis"], indirect=True)
