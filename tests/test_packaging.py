"""The wheel holds the whole product, and runs away from the checkout."""

import re
from importlib.metadata import distributions
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support.servers import ROOT, only


@pytest.fixture
def unpacked(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    return tmp_path / "site"


def test_the_wheel_holds_the_package_and_nothing_else(unpacked):
    [wheel] = distributions(path=[str(unpacked)])
    names = {str(file) for file in wheel.files}
    wanted = [*ROOT.glob("gateway/**/*.py"), *ROOT.glob("gateway/playground/[!.]*.*")]
    wanted += ROOT.glob("gateway/**/*.sql")
    assert names >= {path.relative_to(ROOT).as_posix() for path in wanted} | {"gateway/py.typed"}
    metadata = f"streaming_tool_gateway-{wheel.version}.dist-info"
    assert {name.partition("/")[0] for name in names} == {"gateway", metadata}
    assert f"{metadata}/licenses/LICENSE" in names
    assert callable(wheel.entry_points["gateway"].load())


async def test_the_demo_runs_from_the_wheel(unpacked, launch):
    # The checkout is importable too, so mark the copy that ought to be served.
    with (unpacked / "gateway/playground/index.html").open("a") as page:
        page.write("<!-- from the wheel -->")
    gateway = await launch("--demo", env={"PYTHONPATH": str(unpacked)})
    page = (await gateway.http.get("/")).text
    assert page.endswith("<!-- from the wheel -->")
    assets = re.findall(r'(?:src|href)="(playground/[^"]+)"', page)
    assert {(await gateway.http.get(asset)).status_code for asset in assets} == {200}
    events = await gateway.run("What is the weather in Paris?")
    assert only(events, "tool_result") and "**Paris**" in events[-1]["text"]
