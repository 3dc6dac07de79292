"""Why a call that the model wrote cannot run."""

from gateway.engine.config import RunConfig
from gateway.streaming.assembler import Call
from gateway.tools.registry import Schema


def fault_in(call: Call, config: RunConfig) -> str | None:
    if call.name not in config:
        return f'Unknown tool "{call.name}"'
    if call.arguments is None:
        return f"The arguments are not a valid JSON object: {call.text[:2000]}"
    registered = config.tools.get(call.name)
    schema = registered.schema if registered else _client_schema(call.name, config)
    complaint = schema and schema.complaint(call.arguments)
    return f"Invalid arguments: {complaint}" if complaint else None


def _client_schema(name: str, config: RunConfig) -> Schema | None:
    """An end user's schema is not evaluated: one can be written to take for ever."""
    functions = (tool.get("function") or {} for tool in config.request.prompt.tools)
    parameters = next(f.get("parameters") for f in functions if f.get("name") == name)
    try:
        return Schema(parameters) if parameters and config.caller.trusted else None
    except ValueError:
        return None
