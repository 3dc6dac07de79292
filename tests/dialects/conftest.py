import pytest

from tests.support.dialects import LEAST, PATHS, Use, answer


@pytest.fixture
def gateway_on(start):
    """A gateway whose upstream speaks a dialect."""

    async def gateway_on(dialect, *tools, upstream=None, **settings):
        return await start(*tools, upstream={"dialect": dialect} | (upstream or {}), **settings)

    return gateway_on


@pytest.fixture
def send(model, gateway_on):
    """Posts a body, and gives the response and the body that the upstream got, if any."""

    async def send(door, dialect, body, *tools, headers=None, **settings):
        gateway = await gateway_on(dialect, *tools, **settings)
        rounds = [answer(dialect, Use("clock", {}))] * len(tools)
        model.script(*rounds, answer(dialect, "ok"))
        response = await gateway.http.post(PATHS[door], json=LEAST[door] | body, headers=headers)
        if not model.requests:
            return response, None
        assert response.status_code == 200, response.text
        ours = ("model", "stream", "stream_options")
        return response, {k: v for k, v in model.requests[0].body.items() if k not in ours}

    return send
