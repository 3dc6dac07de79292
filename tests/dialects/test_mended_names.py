"""A name that a model wrapped is mended over every upstream."""

import pytest

from gateway import tool
from tests.support.dialects import DIALECTS, Use, answer, history


@pytest.mark.parametrize("written", ["functions.pay", "pay<|channel|>commentary"])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_wrapped_name_is_mended(dialect, written, model, start):
    model.script(answer(dialect, Use(written, {})), answer(dialect, "ok"))
    gateway = await start(tool(name="pay")(lambda: "paid"), upstream={"dialect": dialect})
    await gateway.run()
    assert history(model.requests[1])[-1] == ("result", "pay", "paid")
