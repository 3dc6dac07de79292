"""Your code in the loop. Mark a sync or async function, and give it to `Gateway(hooks=[...])`."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial, update_wrapper
from typing import Any, TypeVar, cast

import msgspec

from gateway.callers import Caller
from gateway.errors import ConfigError
from gateway.events import Done, ToolRequest
from gateway.messages import Json, Message
from gateway.tools.base import ToolCall as ToolCall
from gateway.tools.base import ToolContext
from gateway.tools.modules import HOOK_MARK
from gateway.tools.output import ToolOutput


@dataclass(frozen=True, slots=True)
class Context:
    """Whose run this is. `around_tool` gets the call's `ToolContext`, which has the first three."""

    caller: Caller
    run_id: str
    conversation: str | None
    model: str
    """As the client named it, so an agent's own name."""


class Request:
    """One model call, in OpenAI's shape. Each part is copied only if a hook looks at it."""

    def __init__(self, model: str, encoded: Callable[[str], bytes]) -> None:
        self.model = model
        self._encoded = encoded

    @cached_property
    def messages(self) -> list[Json]:
        return msgspec.json.decode(self._encoded("messages"), type=list[Json])

    @cached_property
    def tools(self) -> list[Json]:
        """The server's and the client's. One that is taken out cannot run in this round."""
        return msgspec.json.decode(self._encoded("tools"), type=list[Json])

    @cached_property
    def fields(self) -> Json:
        """The rest, such as `temperature`."""
        return msgspec.json.decode(self._encoded("fields"), type=Json)

    @property
    def question(self) -> str:
        """The text of the user's latest message."""
        asked = (message for message in reversed(self.messages) if message["role"] == "user")
        return Message(next(asked, {})).text

    def edit_text(self, edit: Callable[[str], str]) -> None:
        """Pass the text of every message through `edit`, be it a string or a list of parts."""
        for message in self.messages:
            content = message.get("content")
            if isinstance(content, str):
                message["content"] = edit(content)
            else:
                for part in content or ():
                    if part.get("text"):
                        part["text"] = edit(part["text"])


Result = str | ToolOutput
RunTool = Callable[[ToolCall], Awaitable[Result]]

_Hook = TypeVar("_Hook", bound=Callable[..., object])
_BeforeModel = TypeVar("_BeforeModel", bound=Callable[[Request, Context], Awaitable[None] | None])
_AroundTool = TypeVar("_AroundTool", bound=Callable[[ToolCall, ToolContext, Any], object])
_FilterText = TypeVar("_FilterText", bound=Callable[[str, Context], Awaitable[str] | str])
_OnRequest = TypeVar("_OnRequest", bound=Callable[[ToolRequest, Context], object])
_AfterRun = TypeVar("_AfterRun", bound=Callable[[Done, Context], object])


def before_model(function: _BeforeModel) -> _BeforeModel:
    """`(request, ctx)`, before each model call. A change to `request` holds for that call alone."""
    return _marked(function, "before_model")


def around_tool(function: _AroundTool) -> _AroundTool:
    """`(call, ctx, run)`, for each server tool. Return `await run(call)`, or another result."""
    return _marked(function, "around_tool")


def filter_text(function: _FilterText) -> _FilterText:
    """`(text, ctx)`, for each sentence or line before anyone sees it. Return what to show."""
    return _marked(function, "filter_text")


def on_request(function: _OnRequest) -> _OnRequest:
    """`(event, ctx)`, for each `tool_request` once it is stored."""
    return _marked(function, "on_request")


def after_run(function: _AfterRun) -> _AfterRun:
    """`(done, ctx)`, once for each run, however it ended."""
    return _marked(function, "after_run")


def _marked(function: _Hook, kind: str) -> _Hook:
    if not callable(function):
        raise ConfigError(f"@hooks.{kind} takes a function, not {type(function).__name__}.")
    if not inspect.isfunction(function) or hasattr(function, HOOK_MARK):  # it cannot take a mark
        function = cast(_Hook, update_wrapper(partial(function), function))
    setattr(function, HOOK_MARK, kind)
    return function
