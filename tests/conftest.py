import os
import signal
from contextlib import AsyncExitStack

import pytest

from gateway import Gateway
from gateway.config.load import ENVIRONMENT
from tests.support.clients import node_js, proxy_to, shop  # noqa: F401
from tests.support.model import MockModel
from tests.support.postgres import postgres  # noqa: F401
from tests.support.redis import redis_server  # noqa: F401
from tests.support.servers import serving, serving_process


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, which the tests' children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """Nothing of the developer's settings or state reaches a test."""
    tracing = [name for name in os.environ if name.startswith("OTEL_")]
    for name in (
        *ENVIRONMENT,
        *tracing,
        "LLM_BASE_URL",
        "LLM_API_KEY",
        "LLM_DIALECT",
        "GATEWAY_URL",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
async def model():
    async with MockModel() as mock:
        yield mock


@pytest.fixture
async def cleanup(model):
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start(model, cleanup):
    """Starts a gateway in this process, in front of `model`. Takes what `Gateway` takes.

    `upstream` adds to the default upstream's settings, and `key` is what the clients send.
    """

    async def start(*tools, upstream=None, key=None, **settings):
        default = {"base_url": model.url, "retries": 0} | (upstream or {})
        upstreams = {"main": default} | settings.pop("upstreams", {})
        settings = {"store": "memory", "model": "mock", "upstreams": upstreams} | settings
        return await cleanup.enter_async_context(serving(Gateway(tools, **settings), key))

    return start


@pytest.fixture
def launch(model, cleanup, tmp_path):
    """Starts `gateway serve FLAGS` as a process in `tmp_path`, in front of `model`."""

    async def launch(*flags, env=None, **options):
        env = {"LLM_BASE_URL": model.url, "LLM_MODEL": "mock"} | (env or {})
        process = serving_process(*flags, env=env, cwd=tmp_path, **options)
        return await cleanup.enter_async_context(process)

    return launch


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report
