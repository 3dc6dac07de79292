import httpx2
import pytest


@pytest.fixture
def gateway_on(start, cleanup):
    """A gateway whose upstream speaks a dialect, with one HTTP client for all its SDKs."""

    async def gateway_on(dialect, *tools, upstream=None, **settings):
        gateway = await start(*tools, upstream={"dialect": dialect} | (upstream or {}), **settings)
        http = httpx2.AsyncClient(verify=False)
        gateway.sdk_http = await cleanup.enter_async_context(http)
        return gateway

    return gateway_on
