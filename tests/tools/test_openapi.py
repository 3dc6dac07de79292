"""An existing API as tools."""

import asyncio
import json
from typing import Annotated

import pytest
from aiohttp import web
from fastapi import FastAPI, Form, Header, Query, Request, UploadFile
from pydantic import BaseModel

from gateway.errors import ConfigError
from gateway.tools.base import ToolError
from tests.support.model import calls, says
from tests.support.servers import serving
from tests.support.steps import begin, ended, eventually, refusal, resolve
from tests.tools.driver import answering, build, outcomes, service, toolbox

shop = FastAPI()


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


class Order(BaseModel):
    id: int


@shop.get("/orders/all", operation_id="private_export")
def export():
    return "everyone's"


@shop.get("/orders/{id}", operation_id="get_order")
def get_order(
    id: str,
    request: Request,
    tags: Annotated[list[int], Query()] = (),
    x_shop: Annotated[str | None, Header()] = None,
    authorization: Annotated[str, Header()] = "",
):
    """Look up an order."""
    return [
        id,
        tags,
        x_shop,
        authorization == "Bearer shop-key",
        request.headers["x-gateway-run"][:4],
    ]


@shop.get("/orders/{id}/card", operation_id="private_card")
def card(id: str):
    return "4111"


@shop.post("/parts", operation_id="add_part")
def add_part(part: Part, dry: bool = False):
    return [part.parts[0].parts[0].name, dry]


@shop.put("/orders/{id}", operation_id="renumber")
def renumber(id: int, order: Order):
    return [id, order.id]


@shop.post("/sign-in", operation_id="sign_in")
def sign_in(user: Annotated[str, Form()], roles: Annotated[list[str], Form()]):
    return [user, roles]


@shop.post("/upload", operation_id="upload")
def upload(file: UploadFile): ...


async def test_a_fastapi_apps_own_description(model, start, caplog):
    async with serving(shop) as api:
        settings = {"spec": f"{api.url}/openapi.json", "allow": ["[!p]*"]}
        settings["headers"] = {"Authorization": "Bearer shop-key"}
        gateway = await start(tool_settings={"openapi": {"shop": settings}})
        deep = {"name": "a", "parts": [{"name": "b", "parts": [{"name": "c"}]}]}
        results = await outcomes(
            model,
            gateway,
            ("get_order", {"id": "茶 1?", "tags": [1, 2], "x-shop": "north"}),
            ("add_part", deep | {"dry": True}),
            ("renumber", {"id": 1, "body": {"id": 2}}),
            ("sign_in", {"user": "a&b", "roles": ["x", "y"]}),
            ("get_order", {"id": "7/card"}),
            ("get_order", {"id": "all"}),
            ("get_order", {"id": "../openapi.json"}),
            ("get_order", {"id": "7", "x-shop": "a\r\nHost: other"}),
            ("get_order", {"id": "7", "authorization": "mine"}),
            ("add_part", {"name": "a", "parts": [{"parts": []}]}),
        )
    assert [*map(json.loads, results[:4])] == [
        ["茶 1?", [1, 2], "north", True, "run_"],
        ["c", True],
        [1, 2],
        ["a&b", ["x", "y"]],
    ]
    assert [result[:24] for result in results[4:]] == ["Error: Invalid arguments"] * 6
    listed = (await gateway.http.get("/v1/tools")).json()["data"]
    assert {tool["name"]: (tool["read_only"], tool["approval"]) for tool in listed} == {
        "get_order": (True, False),
        **dict.fromkeys(("renumber", "add_part", "sign_in"), (False, True)),
    }
    assert "tools.openapi.shop: skipped upload: its body is multipart/form-data" in caplog.text


OLDER = """
openapi: 3.0.3
servers: [{url: "{root}/v2", variables: {root: {default: "URL"}}}]
paths:
  /pets/{ids}:
    parameters:
      - $ref: "#/components/parameters/Ids"
    get:
      summary: List pets
      parameters:
        - {name: ids, in: query, explode: false, schema: {type: array, items: {}}}
        - {name: "page[size]", in: query, schema: {minimum: 0, exclusiveMinimum: true}}
        - {name: near, in: query, style: deepObject, schema: {type: object}}
        - {name: where, in: query, content: {application/json: {schema: {type: array}}}}
        - {name: country, in: query, schema: {type: string, enum: [no, on, 2027-01-04, 12:30]}}
        - {name: theme, in: cookie}
      responses: {200: {description: Pets}}
    patch:
      operationId: pets/rename
      requestBody:
        required: true
        content:
          application/merge-patch+json:
            schema:
              required: [id, name]
              properties: {id: {readOnly: true}, name: {type: string, nullable: true}}
    delete: {operationId: remove}
    put: {operationId: far, requestBody: {$ref: "other.yaml#/Pet"}}
    post: {operationId: signed, parameters: [{name: session, in: cookie, required: true}]}
  /toys/{toy}:
    get: {operationId: unfilled}
    post: 7
components:
  parameters:
    Ids: {name: ids, in: path, schema: {type: array, items: {type: integer}}}
"""


async def test_an_older_description_in_yaml(model, start, tmp_path):
    async with service({}) as (url, requests):
        (tmp_path / "pets.yaml").write_text(OLDER.replace("URL", url))
        (tmp_path / "gateway.toml").write_text('tools.openapi.pets.spec = "pets.yaml"')
        gateway = await start(config=tmp_path / "gateway.toml")
        query = {"query_ids": [3, 4], "page_size_": 1, "near": {"x": 1}, "where": [1]}
        for call in [
            ("get_pets_ids", {"ids": [1, 2], "country": "no"} | query),
            ("pets_rename", {"ids": [1], "name": None}),
            ("remove", {"ids": [1]}),
        ]:
            assert await outcomes(model, gateway, call) == ["{}"]
        [refusal] = await outcomes(model, gateway, ("get_pets_ids", {"ids": [1], "page_size_": 0}))
    assert "page_size_: 0 is less than or equal to the minimum" in refusal
    listing, renaming, removal = requests
    assert (listing.path, dict(listing.query)) == (
        "/v2/pets/1,2",
        {"country": "no", "ids": "3,4", "page[size]": "1", "near[x]": "1", "where": "[1]"},
    )
    assert (renaming.content_type, renaming.body) == (
        "application/merge-patch+json",
        {"name": None},
    )
    assert (removal.method, removal.body) == ("DELETE", None)
    [source] = build(openapi={"pets": {"spec": str(tmp_path / "pets.yaml")}})[0]
    skipped = [reason.partition(":")[0] for reason in source.skipped]
    assert skipped == ["far", "signed", "unfilled", "post_toys_toy"]


async def test_a_description_that_comes_late_and_is_kept_elsewhere():
    up = asyncio.Event()

    async def publish(request):
        return web.json_response(shop.openapi(), status=200 if up.is_set() else 503)

    async with service(publish) as (elsewhere, fetches), service(answering(404)) as (url, made):
        settings = {"spec": elsewhere, "base_url": f"{url}/v1/?key=1", "headers": {"X-Key": "k"}}
        async with toolbox(openapi={"shop": settings}) as box:
            assert box.sources[0].problem == "it answered 503; check its `spec`"
            up.set()
            await box.until_listed("get_order")
            with pytest.raises(ToolError, match="answered 404"):
                await box.call("get_order", id="7", tags=[1])
    assert not any("X-Key" in fetch.headers for fetch in fetches)
    assert (made[0].raw_path, made[0].headers["X-Key"]) == ("/v1/orders/7?key=1&tags=1", "k")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ('{"swagger": "2.0"}', "Swagger 2"),
        ("<html>", "not OpenAPI 3"),
        ("openapi: [3", "not valid JSON or YAML.*line 1"),
        ("openapi: 3.1.0", "set `base_url`"),
    ],
)
def test_a_file_that_cannot_be_used_stops_the_start(tmp_path, text, cause):
    if text:
        (tmp_path / "api").write_text(text)
    with pytest.raises(ConfigError, match=f"tools.openapi.shop.spec: .*{cause}"):
        build(openapi={"shop": {"spec": str(tmp_path / "api")}})


async def test_only_a_closer_path_of_the_same_method_is_another_operation(tmp_path):
    def operation(method, id, *blanks):
        parameters = [{"name": name, "in": "path"} for name in blanks]
        return {method: {"operationId": id, "parameters": parameters}}

    paths = {
        "/{kind}/{id}": operation("get", "anything", "kind", "id"),
        "/users/{name}": operation("get", "user", "name"),
        "/users/Export/": operation("get", "export"),
        "/users/import": operation("post", "upload"),
    }
    (spec := tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    async with (
        service(answering(200)) as (url, made),
        toolbox(openapi={"shop": {"spec": str(spec), "base_url": url}}) as box,
    ):
        for name in ("ann", "import"):
            await box.call("user", name=name)
        for tool, given in ("user", {"name": "export"}), ("anything", {"kind": "users", "id": 1}):
            with pytest.raises(ToolError, match="another path"):
                await box.call(tool, **given)
    assert [request.raw_path for request in made] == ["/users/ann", "/users/import"]


@pytest.mark.parametrize("beside", [[], [("linger", {})]], ids=["alone", "beside a call"])
async def test_an_approval_waits_for_a_description_that_is_late(beside, model, start, tmp_path):
    is_up = True

    async def linger() -> None:
        await asyncio.Event().wait()

    async def publish(request):
        return web.json_response(shop.openapi(), status=200 if is_up else 503)

    async def has_started(gateway, run):
        return not beside or gateway.app.manager.node.runs[run].engine.executor.is_working

    model.script(calls(("renumber", {"id": 1, "body": {"id": 2}}), *beside), says("Done."))
    async with service(publish) as (spec, _), service(answering(200)) as (url, made):
        apis = {"openapi": {"shop": {"spec": spec, "base_url": url}}}
        settings = {"store": str(tmp_path / "store.db"), "tool_settings": apis}
        run, _ = await begin(first := await start(linger, **settings), "tool_request")
        await eventually(lambda: has_started(first, run))
        await first.app.close()
        is_up = False
        second = await start(**settings)
        assert refusal(await resolve(second, run)) == (503, "tool_unavailable")
        is_up = True
        while (await resolve(second, run)).status_code == 503:
            await asyncio.sleep(0.05)
        assert ((await ended(second, run))["text"], len(made)) == ("Done.", 1)
