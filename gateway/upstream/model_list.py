"""The models that the upstreams list."""

import asyncio
from urllib.parse import urlencode

import msgspec

from gateway.config.settings import Settings
from gateway.errors import UpstreamError
from gateway.messages import Json
from gateway.streaming import jsontext
from gateway.upstream.connection import Connection
from gateway.upstream.router import Router, Target

_MOST_PAGES = 20


class _Listing(msgspec.Struct):
    data: list[Json] | None
    has_more: bool | None = None
    last_id: str | None = None


async def models_of(connection: Connection, settings: Settings, key: str | None) -> list[Json]:
    timeout = min(connection.settings.timeout, 5)
    limit = settings.limits.event_bytes
    models: dict[str, Json] = {}
    path = "/models"
    for _ in range(_MOST_PAGES):
        body = await connection.fetch(path, None, key, limit=limit, timeout=timeout)
        try:
            page = msgspec.convert(jsontext.decode(body), _Listing)
        except (ValueError, msgspec.ValidationError):
            raise UpstreamError("The upstream has no list of models. Check its base URL.") from None
        known = len(models)
        models |= {m["id"]: m for m in page.data or () if isinstance(m.get("id"), str)}
        if not (page.has_more and len(models) > known):
            break
        after = page.last_id or next(reversed(models))
        path = f"/models?{urlencode({'limit': 1000, 'after_id': after})}"
    return list(models.values())


async def merged_models(router: Router, settings: Settings, key: str | None) -> list[Json]:
    """Each model under the upstream that would be asked for it, the default model first.

    That one is there even if no upstream lists it.
    """

    async def listed(connection: Connection) -> list[Json] | UpstreamError:
        try:
            return await models_of(connection, settings, key)
        except UpstreamError as error:
            return router.explain(error, Target(connection, ""), key)

    def unlisted(name: str) -> Json:
        return {"id": name, "owned_by": router.first_choice(name).connection.name}

    connections = list(router.connections.values())
    listings = await asyncio.gather(*map(listed, connections))
    models = {name: unlisted(name) for name in settings.named_models}
    for connection, listing in zip(connections, listings, strict=True):
        for model in listing if isinstance(listing, list) else ():
            if router.first_choice(model["id"]).connection is connection:
                models[model["id"]] = {"owned_by": connection.name} | model
    if not models and isinstance(failure := listings[0], UpstreamError):
        raise failure
    ordered = {settings.model: unlisted(settings.model)} | models
    return [{"object": "model", "created": 0} | model for model in ordered.values()]
