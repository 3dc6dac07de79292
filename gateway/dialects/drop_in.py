"""The gateway's own fields in a request that is otherwise a provider's."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from gateway.callers import Positive
from gateway.commands import RunRequest
from gateway.messages import Json, Prompt
from gateway.streaming.jsontext import checked
from gateway.streaming.marks import unmarked


class GatewayFields(Struct, gc=False):
    server_tools: list[str] | None = None
    max_rounds: Positive | None = None


def drop_in_request(
    body: Json, headers: Mapping[str, str], prompt_of: Callable[[Json], Prompt], *, stream: bool
) -> RunRequest:
    """`prompt_of` gets the body without the gateway's fields."""
    fields = checked(body, GatewayFields)
    for name in GatewayFields.__struct_fields__:
        body.pop(name, None)
    names = fields.server_tools
    if names is None and (header := headers.get("x-gateway-tools")) is not None:
        listed = [name.strip() for name in header.split(",")]
        names = [] if listed == ["none"] else [name for name in listed if name]
    prompt = prompt_of(body)
    prompt.messages[:] = map(unmarked, prompt.messages)
    return RunRequest(
        prompt=prompt,
        server_tools=names,
        max_rounds=fields.max_rounds,
        stream=stream,
        drop_in=True,
        remember=True,
    )
