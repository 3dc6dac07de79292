"""Which file an app gets when it names no store."""

import asyncio
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import uvicorn

from tests.support.servers import serving, spawn

MAKES_IT = "from gateway import Gateway\napp = Gateway()"
FACTORY = "from gateway import Gateway\ndef make():\n    return Gateway()"


@pytest.fixture
def program(model, tmp_path, monkeypatch):
    """Serves the `app` of a source file, as a server that imports it would."""
    monkeypatch.setenv("LLM_BASE_URL", model.url)

    def program(name, source=MAKES_IT):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(source)
        return serving(runpy.run_path(str(path))["app"])

    return program


@pytest.fixture
def shared_file(tmp_path):
    """As release 0.1.0 left it, with a conversation named `finished`."""
    (folder := tmp_path / "state" / "streaming-tool-gateway").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "gateway.db")) as db:
        db.executescript(Path(__file__).with_name("format-1.sql").read_text("utf-8"))
    return folder / "gateway.db"


async def has(gateway, conversation):
    return (await gateway.http.get(f"/v1/conversations/{conversation}")).is_success


async def test_a_program_finds_its_own_data_from_any_folder(program, tmp_path, monkeypatch):
    (tmp_path / "our_factory.py").write_text(FACTORY)
    monkeypatch.syspath_prepend(tmp_path)
    through_factory = "from our_factory import make\napp = make()"
    sources = dict.fromkeys(["a/app.py", "b/app.py", "b/other.py"], MAKES_IT)
    sources |= dict.fromkeys(["c/one.py", "c/two.py"], through_factory)
    for name, source in sources.items():
        async with program(name, source) as gateway:
            assert not await has(gateway, "1")
            await gateway.run(name, conversation="1")
    monkeypatch.chdir(tmp_path / "a")
    for name, source in sources.items():
        async with program(name, source + "\n# edited") as gateway:
            stored = (await gateway.http.get("/v1/conversations/1")).json()
            assert stored["messages"][0]["content"] == name


def test_a_server_that_calls_a_factory_is_not_the_app(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def store_of(name):
        (tmp_path / f"{name}.py").write_text(FACTORY)
        config = uvicorn.Config(f"{name}:make", factory=True, proxy_headers=False, log_config=None)
        config.load()
        return config.loaded_app.settings.store

    assert store_of("first_app") == store_of("first_app") != store_of("second_app")


async def test_the_first_app_keeps_the_file_that_all_used_to_share(program, shared_file):
    for name in ("a/app.py", "b/app.py", "a/app.py"):
        async with program(name) as gateway:
            assert await has(gateway, "finished") == (name == "a/app.py")
    shared_file.with_name("gateway.db-owner").unlink()
    async with program("b/app.py") as gateway:
        assert await has(gateway, "finished")


async def test_the_command_is_known_by_its_config_and_doctor_takes_nothing(
    launch, model, shared_file, tmp_path
):
    (tmp_path / "other.toml").touch()
    env = {"LLM_BASE_URL": model.url}
    doctor = await spawn("doctor", "--config", "other.toml", env=env, cwd=tmp_path, stdout=-1)
    report, _ = await doctor.communicate()
    first = await launch()
    (tmp_path / "gateway.toml").touch()
    again, other = await asyncio.gather(launch(), launch("--config", "other.toml"))
    assert [await has(g, "finished") for g in (first, again, other)] == [True, True, False]
    [own_file] = shared_file.parent.glob("*/gateway.db")
    assert str(own_file) in other.banner
    assert str(own_file) in report.decode()
