"""What the model meant by a call that it wrote, or why that call cannot run."""

import re

from gateway.engine.config import RunConfig
from gateway.streaming.arguments import Arguments
from gateway.streaming.assembler import Call
from gateway.tools.arguments import Schema
from gateway.tools.base import ToolCall, ToolError
from gateway.tools.names import made_legal, meant

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)}


def mend(call: Call, config: RunConfig) -> None:
    """Set its name right, and escape any line breaks in its strings, before it is history."""
    call.name = _name_meant(call.name, config)
    is_handed_over = config.request.drop_in and call.name in config.client_tools
    if call.arguments is None and call.text.strip() and not is_handed_over:
        escaped = Arguments()
        escaped.add(_STRING.sub(lambda string: string[0].translate(_ESCAPES), call.text))
        call.text, call.arguments = escaped.read() or (call.text, None)


def _name_meant(written: str, config: RunConfig) -> str:
    """An unknown one is made legal, since providers refuse others even in the history."""
    if written in config:
        return written
    # Tools that the run lacks count too: a call to one of them is not meant for its twin.
    name = meant(written, {*config.known_tools, *config.tools, *config.client_tools})
    if name and name in config:
        return name
    return legal if (legal := made_legal(written)) not in config else "unknown"


def read_call(call: Call, config: RunConfig) -> ToolCall:
    """Raises `ToolError`."""
    if call.name not in config:
        advice = f". Search with {config.tools.finder}." if config.tools.finder else ""
        raise ToolError(f'Unknown tool "{call.name}"{advice}')
    if call.arguments is None:
        raise ToolError(f"The arguments are not a valid JSON object: {call.text[:2000]}")
    registered = config.tools.get(call.name)
    schema = registered.schema if registered else _client_schema(call.name, config)
    arguments = schema.read(call.text, call.arguments) if schema else call.arguments
    return ToolCall(call.id, call.name, arguments, registered.tool if registered else None)


def _client_schema(name: str, config: RunConfig) -> Schema | None:
    """An end user's schema is not evaluated: one can be written to take for ever."""
    functions = (tool.get("function") or {} for tool in config.request.prompt.tools)
    parameters = next((f.get("parameters") for f in functions if f.get("name") == name), None)
    try:
        return Schema(parameters, rounds=True) if parameters and config.caller.trusted else None
    except ValueError:
        return None
