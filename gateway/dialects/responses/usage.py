"""Token counts, which differ from the common shape's only in their names."""

from msgspec import Struct, convert

from gateway.dialects.responses.items import NAME
from gateway.events import Usage
from gateway.messages import Json, present
from gateway.streaming.usage import charges, detail


class _Counts(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    input_tokens_details: Json | None = None
    output_tokens_details: Json | None = None


def to_common(usage: Json, *, keep_rest: bool) -> Usage:
    counts = convert(usage, _Counts)
    prompt, completion = counts.input_tokens or 0, counts.output_tokens or 0
    common = present(
        prompt_tokens=prompt,
        completion_tokens=completion,
        total_tokens=counts.total_tokens or prompt + completion,
        prompt_tokens_details=counts.input_tokens_details,
        completion_tokens_details=counts.output_tokens_details,
    )
    common |= charges(usage)
    return common | {NAME: usage} if keep_rest else common


def from_common(usage: Usage) -> Json:
    rest = usage.get(NAME, {})
    return {
        **rest,
        "input_tokens": usage["prompt_tokens"],
        "output_tokens": usage["completion_tokens"],
        "total_tokens": usage["total_tokens"],
        "input_tokens_details": {
            **(rest.get("input_tokens_details") or {}),
            "cached_tokens": detail(usage, "prompt_tokens_details", "cached_tokens"),
            "cache_write_tokens": detail(usage, "prompt_tokens_details", "cache_write_tokens"),
        },
        "output_tokens_details": {
            **(rest.get("output_tokens_details") or {}),
            "reasoning_tokens": detail(usage, "completion_tokens_details", "reasoning_tokens"),
        },
    }
