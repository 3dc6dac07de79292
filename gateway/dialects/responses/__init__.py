"""OpenAI Responses, as an upstream and as a door."""

from gateway.dialects.base import Dialect, Door, TokenCounter, bearer
from gateway.dialects.failures import openai_error
from gateway.dialects.responses.door import parse
from gateway.dialects.responses.items import NAME
from gateway.dialects.responses.reader import ResponseReader
from gateway.dialects.responses.request import OPTIONS, request, tool, translated

_COUNTED = ("model", "input", "instructions", "tools", "tool_choice", "reasoning", "text")

DIALECT = Dialect(
    name=NAME,
    path="/responses",
    headers=bearer,
    tool=tool,
    request=request,
    reader=ResponseReader,
    options=OPTIONS,
    translated=translated,
    counter=TokenCounter("/responses/input_tokens", _COUNTED),
)
DOOR = Door(name=NAME, parse=parse, error=openai_error)
