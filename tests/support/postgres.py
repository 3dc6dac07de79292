"""A real Postgres server for all the tests of a process. Each store has a schema of its own."""

import itertools
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import asyncpg
import pytest

from tests.support.redis import free_port


class PostgresServer:
    password = "hunter2-of-postgres"

    def __init__(self, folder):
        # Debian keeps the server's programs off the PATH.
        debian = map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))
        initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *debian]))
        self._programs = Path(initdb or pytest.skip("Postgres is not installed")).resolve().parent
        self._folder = Path(folder)
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._schemas = itertools.count()
        self.port = free_port()
        self.url = f"postgresql://admin:{self.password}@127.0.0.1:{self.port}/postgres"
        (self._folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-U", "admin", "--pwfile=password", "-A", "md5", "-N", "--no-locale")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=-3)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "-l", "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def new_store(self):
        return f"{self.url}?schema=store_{next(self._schemas)}"

    async def query(self, text):
        connection = await asyncpg.connect(self.url)
        try:
            return [tuple(row) for row in await connection.fetch(text)]
        finally:
            await connection.close()


@contextmanager
def running_postgres():
    with TemporaryDirectory(prefix="gateway-postgres-") as folder:
        server = PostgresServer(folder)
        server.start()
        try:
            yield server
        finally:
            server.crash()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server
