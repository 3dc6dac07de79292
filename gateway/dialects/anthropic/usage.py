"""Token counts. Anthropic's input leaves out what was cached; the common shape's includes it."""

from msgspec import Struct, convert

from gateway.dialects.anthropic.blocks import NAME
from gateway.events import Usage
from gateway.messages import Json
from gateway.streaming.usage import charges, detail


class _Counts(Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0


def to_common(usage: Json, *, keep_rest: bool) -> Usage:
    counts = convert(usage, _Counts)
    read, written = counts.cache_read_input_tokens, counts.cache_creation_input_tokens
    prompt = counts.input_tokens + read + written
    common: Usage = {
        "prompt_tokens": prompt,
        "completion_tokens": counts.output_tokens,
        "total_tokens": prompt + counts.output_tokens,
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
    }
    if for_an_hour := detail(usage, "cache_creation", "ephemeral_1h_input_tokens"):
        common["prompt_tokens_details"]["cache_write_1h_tokens"] = for_an_hour
    common |= charges(usage)
    if thinking := detail(usage, "output_tokens_details", "thinking_tokens"):
        common["completion_tokens_details"] = {"reasoning_tokens": thinking}
    return common | {NAME: usage} if keep_rest else common


def from_common(usage: Usage) -> Json:
    read = detail(usage, "prompt_tokens_details", "cached_tokens")
    written = detail(usage, "prompt_tokens_details", "cache_write_tokens")
    own: Json = {
        **usage.get(NAME, {}),
        "input_tokens": max(usage.get("prompt_tokens", 0) - read - written, 0),
        "output_tokens": usage.get("completion_tokens", 0),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }
    if thinking := detail(usage, "completion_tokens_details", "reasoning_tokens"):
        own["output_tokens_details"] = {"thinking_tokens": thinking}
    return own
