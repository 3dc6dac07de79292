"""A real Redis server. Import `redis_server` into a test module or a conftest to use it."""

import asyncio
import random
import shutil
import socket
from contextlib import suppress

import pytest
from redis.asyncio import Redis


def free_port():
    """One that the system never hands out by itself, so it stays free while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class RedisServer:
    """It keeps nothing on disk until it is told to `SAVE`."""

    password = "hunter2-of-redis"

    def __init__(self, folder):
        self._folder = folder
        self._program = shutil.which("redis-server") or shutil.which("valkey-server")
        if not self._program:
            pytest.skip("redis-server is not installed")
        self.port = free_port()
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    async def start(self):
        options = {"bind": "127.0.0.1", "port": self.port, "dir": self._folder, "save": ""}
        options["requirepass"] = options["masterauth"] = self.password
        flags = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
        self.process = await asyncio.create_subprocess_exec(self._program, *flags, stdout=-1)
        await self.process.stdout.readuntil(b"Ready to accept connections")

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.communicate()

    async def command(self, *words):
        async with Redis.from_url(self.url, protocol=2) as client:
            return await client.execute_command(*words)


@pytest.fixture
async def redis_server(tmp_path_factory):
    """Ask for it before `start` or `launch`, so that it outlives their gateways."""
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    await server.start()
    yield server
    await server.kill()
