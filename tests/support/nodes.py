"""Fixtures for gateways that share a store, with the shop's tools."""

import itertools

import pytest

from tests.support import shop
from tests.support.redis import RedisServer


@pytest.fixture
async def redis(cleanup, tmp_path):
    return await _started_redis(cleanup, tmp_path)


async def _started_redis(cleanup, folder):
    server = RedisServer(folder)
    await server.start()
    cleanup.push_async_callback(server.kill)
    return server


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
async def store(request, cleanup, tmp_path):
    """What `--store` would be given."""
    if request.param == "redis":
        return (await _started_redis(cleanup, tmp_path)).url
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_store()
    return "memory" if request.param == "memory" else str(tmp_path / "data" / "gateway.db")


class Ledger:
    def __init__(self, path):
        self._path = path

    @property
    def orders(self):
        return self._path.read_text().split() if self._path.exists() else []

    def unblock(self):
        self._path.with_suffix(".unblocked").touch()


@pytest.fixture(autouse=True)
def ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def node(start):
    """A gateway with the shop's tools, in this process. Keywords are `[runs]` settings."""
    return lambda store, **runs: start(*shop.TOOLS, store=store, runs=runs)


@pytest.fixture
def process(model, launch, tmp_path):
    """The same in a process of its own, for signals."""
    numbers = itertools.count()

    def process(store, *flags, stderr=None, **runs):
        config = tmp_path / f"node{next(numbers)}.toml"
        lines = (f"{name} = {value}" for name, value in ({"lease": 1} | runs).items())
        upstream = f"upstreams.main.base_url = {model.url!r}"
        config.write_text("\n".join([upstream, "[runs]", *lines]))
        flags = ("--store", store, "--config", config, "--tools", shop.__file__, *flags)
        return launch(*flags, env={"LLM_BASE_URL": ""}, stderr=stderr)

    return process
