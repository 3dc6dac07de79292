"""Which parts of a request may be left out when it crosses to another dialect.

A field that the model would read, or that binds its answer, is refused by name where it cannot
cross. Any other is a hint: it is dropped, and the client is told.
"""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from gateway.dialects.base import Dialect
from gateway.messages import Json, Prompt

_ACCOUNTING = frozenset(
    {"metadata", "store", "service_tier", "stream_options", "safety_identifier", "cache_control"}
    | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "prediction"}
)
"""Fields that bear on cost, speed or records, and so are not even hints."""

_BINDING = re.compile(
    r"n|(top_)?logprobs|logit_bias|modalities|audio"  # what the answer consists of
    r"|grammar|guided_\w+|structured_outputs|json_schema|regex|ebnf|bad_words|allowed_token_ids"
    r"|response_format|text|stop|stop_sequences|max_(completion_|output_)?tokens|tool_choice"
    r"|model|messages|input|system|instructions|tools"  # what the model reads
    r"|functions|function_call|prompt|documents|continue_final_message"
    r"|container|thread|resumption|inference_geo|moderation"  # state and policy at the provider
)
_NEUTRAL: Json = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "top_logprobs": 0,
    "modalities": ["text"],
    "verbosity": "medium",
}
_MOST_NAMED = 32


def stray_fields(fields: Mapping[str, Any], *known: Container[str]) -> list[str]:
    """The fields that ask for something, and are not among the known ones."""
    return [
        name
        for name, value in fields.items()
        if not any(name in names for names in (*known, _ACCOUNTING))
        and value not in (None, [], {}, _NEUTRAL.get(name))
    ]


def is_hint(field: str) -> bool:
    """Whether a request can do without this top-level field, in whichever dialect."""
    return not _BINDING.fullmatch(field)


def first_binding(fields: Iterable[str]) -> str | None:
    return next((field[:100] for field in fields if not is_hint(field)), None)


def dropped(prompt: Prompt, dialect: Dialect) -> list[str]:
    """The hints that an upstream of this dialect is not given."""
    if prompt.dialect == dialect.name:
        return []
    lacking = stray_fields(prompt.options, dialect.options) if dialect.options else ()
    return [*prompt.hints, *lacking]


def header_safe(dropped: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(dropped))[:_MOST_NAMED]
    return [re.sub(r"[^\w.-]", "_", name[:64], flags=re.ASCII) for name in names]


def tool_hint(kind: str) -> str:
    return f"tools.{kind[:100]}"
