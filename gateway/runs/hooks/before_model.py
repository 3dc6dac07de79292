"""Shows hooks a model call, and makes the call as they left it."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container
from functools import partial

import msgspec
from msgspec.json import encode
from msgspec.structs import replace

from gateway.dialects.amending import amended
from gateway.dialects.chat.door import ChatRequest
from gateway.engine.seams import AskFirst, CallModel, CallTool
from gateway.errors import BadRequest
from gateway.hooks import Context, Request
from gateway.messages import Json, Message
from gateway.runs.hooks.calling import HookFailed, Hooks
from gateway.streaming.assembler import Assembler
from gateway.tools.base import ToolCall, ToolContext
from gateway.tools.invoke import Outcome
from gateway.tools.toolset import Toolset
from gateway.upstream.request import ModelRequest

log = logging.getLogger("gateway")


class BeforeModel:
    """One run's. It wraps the model seam, and the tool seam for the tools that a hook took out."""

    __slots__ = ("_call_model", "_check_model", "_context", "_hooks", "_tools", "_withheld")

    def __init__(
        self,
        hooks: Hooks,
        context: Context,
        tools: Toolset,
        call_model: CallModel,
        check_model: Callable[[str], Awaitable[None]],
    ) -> None:
        self._check_model = check_model
        self._tools = tools
        self._hooks = hooks
        self._context = context
        self._call_model = call_model
        self._withheld: Container[str] = ()

    async def __call__(self, request: ModelRequest, reply: Assembler) -> None:
        shown = Request(request.model, partial(_encoded, request))
        for hook in self._hooks.before_model:
            await self._hooks.guard(hook, shown, self._context)
        try:
            changed = _as_changed(request, shown)
        except (msgspec.ValidationError, TypeError, KeyError) as error:
            log.error("a before_model hook left a request that is not valid: %s", error)
            raise HookFailed from None
        if changed.model != request.model:
            await self._check_model(changed.model)
        # With tool search, a hook that goes through the tools has had no say on those not offered.
        if "tools" in vars(shown):
            reply.withheld = {*self._tools, *_names(request)} - _names(changed)
        self._withheld = reply.withheld
        await self._call_model(changed, reply)

    async def unless_withheld(
        self, ask_first: AskFirst, call: ToolCall, context: ToolContext, run: CallTool
    ) -> Outcome:
        """A model may still call a tool that it was not shown."""
        if call.name in self._withheld:
            return Outcome(f'Error: Unknown tool "{call.name}"', True)
        return await ask_first(call, context, run)


def _declared(request: ModelRequest) -> list[Json]:
    return [{"type": "function", "function": t.function} for t in request.server_tools.values()]


def _names(request: ModelRequest) -> set[str]:
    """Of the tools that a hook is shown."""
    declared = (tool.get("function") or tool.get("custom") for tool in request.prompt.tools)
    own = (registered.function for registered in request.server_tools.values())
    return {function.get("name", "") for function in (*own, *declared) if function}


def _encoded(request: ModelRequest, part: str) -> bytes:
    if part == "messages":
        return encode([message.chat for message in request.messages])
    prompt = request.prompt
    return encode([*_declared(request), *prompt.tools] if part == "tools" else prompt.options)


def _as_changed(request: ModelRequest, shown: Request) -> ModelRequest:
    """What is as it was keeps its dialect's own form, with signatures and cache marks."""
    seen, prompt = vars(shown), request.prompt
    parts = {
        part: msgspec.json.decode(data)
        for part in ("messages", "tools", "fields")
        if part in seen and (data := encode(seen[part])) != _encoded(request, part)
    }
    if not parts and shown.model == request.model:
        return request
    options = msgspec.convert(parts.get("fields", prompt.options), Json)
    # A built-in call has no form in OpenAI's chat shape, so what came in opaque is not checked.
    entries = shown.messages
    if opaque := {encode(message.chat) for message in request.messages if message.opaque}:
        entries = [{"role": "assistant"} if encode(each) in opaque else each for each in entries]
    checked = {"model": shown.model, "messages": entries, "tools": parts.get("tools")}
    msgspec.convert(options | checked, ChatRequest)
    request, tools = replace(request, model=shown.model, is_amended=True), prompt.tools
    if "messages" in parts:
        request = replace(request, messages=_matched(parts["messages"], request.messages))
    if "tools" in parts:
        own = dict(zip(map(encode, _declared(request)), request.server_tools.values(), strict=True))
        listed = {encode(tool): tool for tool in parts["tools"]}
        tools = [tool for data, tool in listed.items() if data not in own]
        request = replace(request, server_tools=Toolset(own[d] for d in listed if d in own))
    if tools != prompt.tools or "fields" in parts:
        request = replace(request, prompt=amended(prompt, tools, options))
    return request


def _matched(entries: list[Json], originals: list[Message]) -> list[Message]:
    unused: defaultdict[bytes, list[Message]] = defaultdict(list)
    for message in reversed(originals):
        unused[encode(message.chat)].append(message)
    return [same.pop() if (same := unused[encode(e)]) else _written(e) for e in entries]


def _written(entry: Json) -> Message:
    for part in parts if isinstance(parts := entry.get("content"), list) else ():
        if part["type"] == "opaque":
            kind = part["opaque"]["type"][:100]
            raise BadRequest(
                f"The app changes this message, and so cannot take its `{kind}`.", kind
            )
    return Message(entry)
