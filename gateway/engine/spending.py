"""What a model call used, for quotas. A stream that is cut off reports little, but is not free."""

from msgspec.json import encode

from gateway.events import Usage
from gateway.streaming import history
from gateway.streaming.assembler import Assembler
from gateway.upstream.request import ModelRequest

_BYTES_PER_TOKEN = 4


def usage_spent(request: ModelRequest, reply: Assembler) -> Usage:
    """The upstream's own count if the reply came to its end; otherwise at least an estimate."""
    reported = reply.usage or {}
    if reported and reply.is_settled:
        return reported
    read = reported.get("prompt_tokens") or estimated_input(request)
    written = max(reported.get("completion_tokens", 0), reply.size // _BYTES_PER_TOKEN)
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return reported | counts


def estimated_input(request: ModelRequest) -> int:
    prompt = request.prompt
    tools = [registered.function for registered in request.server_tools.values()]
    size = history.size(request.messages) + len(encode([tools, prompt.tools, prompt.options]))
    texts = (message.text for message in request.messages)
    size += sum(len(text.encode()) - len(text) for text in texts if not text.isascii())
    return size // _BYTES_PER_TOKEN + 1
