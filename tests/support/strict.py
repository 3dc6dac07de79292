"""The strict providers of ../shared/strict, and a gateway in front of all of them."""

import sys
from contextlib import asynccontextmanager, contextmanager

import pytest

from gateway import Gateway
from tests.support.servers import SHARED, serving

PATHS = {"chat": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}
OTHERS = ("gemini-compat", "qwen-template", "mistral", "groq", "deepseek", "openrouter", "xai")
OTHERS += ("llama.cpp",)


@contextmanager
def strict_provider(profile):
    if not (folder := SHARED / "strict").is_dir():
        pytest.skip("../shared/strict is absent")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        from provider import Provider

    class Quick(Provider):
        def serve_forever(self):
            super().serve_forever(poll_interval=0.01)  # which is how long `shutdown` takes

    with Quick(profile) as provider:
        try:
            yield provider
        finally:
            provider.shutdown()


@asynccontextmanager
async def strict_gateway(profile, *tools, dialect=None, upstream=None, **settings):
    """A gateway with the `.provider` behind it."""
    with strict_provider(profile) as provider:
        dialect = dialect or ("anthropic" if profile == "anthropic" else "chat")
        upstreams = {"main": {"base_url": provider.url, "dialect": dialect} | (upstream or {})}
        async with serving(Gateway(tools, store="memory", upstreams=upstreams, **settings)) as app:
            app.provider = provider
            yield app
