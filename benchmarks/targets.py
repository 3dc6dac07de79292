"""What is measured: a program, and the door to ask it at."""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.doors import DOORS, Door, Json, Question, chat
from benchmarks.processes import Server, free_port, serving
from tests.support.postgres import running_postgres

TOOLS = Path(__file__).parent / "tools"


@dataclass(frozen=True)
class Rig:
    """What all servers share."""

    server_core: int
    load_core: int
    mock_port: int

    @property
    def upstream(self) -> str:
        return f"http://127.0.0.1:{self.mock_port}/v1"


@asynccontextmanager
async def store_at(kind: str, rig: Rig, folder: Path) -> AsyncIterator[str]:
    """What `--store` is given for a new one. Its server shares the load's core."""
    if kind == "redis":
        port = free_port()
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
        async with serving(redis, port, rig.load_core, folder):
            yield f"redis://127.0.0.1:{port}"
    elif kind == "postgres":
        with running_postgres() as server:
            yield server.url
    else:
        yield str(folder / "store.db")


@dataclass(frozen=True)
class Gateway:
    """Default settings, but for what is named here."""

    tools: tuple[str, ...] = ("wait.py",)
    store: str = "sqlite"
    dialect: str = "chat"
    config: str = ""
    module: str = "gateway"

    @asynccontextmanager
    async def start(self, rig: Rig, folder: Path) -> AsyncIterator[Server]:
        async with AsyncExitStack() as stack:
            store = await stack.enter_async_context(store_at(self.store, rig, folder))
            config = f'store = "{store}"\n{self.config}'
            if self.dialect != "chat":
                config += f'\n[upstreams.mock]\ndialect = "{self.dialect}"\n'
                config += f'base_url = "{rig.upstream}"\nmodels = ["bench"]\n'
            (folder / "gateway.toml").write_text(config)
            port = free_port()
            module = "benchmarks.storeless" if self.store == "none" else self.module
            command = [sys.executable, "-m", module, "serve", "--port", port]
            command += ["--config", "gateway.toml"]
            command += [word for name in self.tools for word in ("--tools", TOOLS / name)]
            model = {"LLM_BASE_URL": rig.upstream, "LLM_MODEL": "bench"}
            async with serving(command, port, rig.server_core, folder, **model) as server:
                yield server


@dataclass(frozen=True)
class Peer:
    """A folder with `start PORT UPSTREAM`, `request.json` and perhaps `request-tools.json`."""

    home: Path

    @asynccontextmanager
    async def start(self, rig: Rig, folder: Path) -> AsyncIterator[Server]:
        port = free_port()
        command = [self.home / "start", port, rig.upstream]
        async with serving(command, port, rig.server_core, folder) as server:
            yield server

    def door(self, question: Question, upstream: str) -> Door:
        file = self.home / ("request-tools.json" if question.script.calls else "request.json")
        text = file.read_text().replace("PROMPT", question.script.prompt)
        request: Json = json.loads(text.replace("UPSTREAM", upstream))
        body = request["body"]
        if question.history:
            body = body | chat(question) | {"model": body["model"]}
        return Door(request["path"], lambda _: body, request["headers"])


@dataclass(frozen=True)
class Target:
    name: str
    program: Gateway | Peer
    door: str = ""

    @property
    def runs_tools(self) -> bool:
        program = self.program
        return isinstance(program, Gateway) or (program.home / "request-tools.json").exists()

    @property
    def takes_history(self) -> bool:
        """A peer that is an app of its own takes only a question."""
        program = self.program
        return (
            isinstance(program, Gateway)
            or "chat/completions" in (program.home / "request.json").read_text()
        )

    def request(self, question: Question, rig: Rig, port: int) -> bytes:
        if isinstance(self.program, Peer):
            return self.program.door(question, rig.upstream).request(question, port)
        return DOORS[self.door].request(question, port)


def doors(*names: str, program: Gateway | None = None) -> list[Target]:
    return [Target(name, program or Gateway(), name) for name in names]


def peers(folder: Path) -> list[Target]:
    homes = sorted(start.parent for start in folder.resolve().glob("*/start"))
    return [Target(home.name, Peer(home)) for home in homes]
