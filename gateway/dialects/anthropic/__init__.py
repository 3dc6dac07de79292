"""Anthropic Messages, as an upstream and as a door."""

from gateway.dialects.anthropic.blocks import NAME
from gateway.dialects.anthropic.door import parse
from gateway.dialects.anthropic.reader import MessageReader
from gateway.dialects.anthropic.request import OPTIONS, headers, request, tool, translated
from gateway.dialects.base import Dialect, Door, TokenCounter
from gateway.dialects.failures import anthropic_error

_COUNTED = (
    *("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config"),
    *("context_management", "mcp_servers"),
)

DIALECT = Dialect(
    name=NAME,
    path="/messages",
    headers=headers,
    tool=tool,
    request=request,
    reader=MessageReader,
    options=OPTIONS,
    translated=translated,
    counter=TokenCounter("/messages/count_tokens", _COUNTED),
)
DOOR = Door(name=NAME, parse=parse, error=anthropic_error)
