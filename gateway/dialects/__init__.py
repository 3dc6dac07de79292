"""Protocols. Each is a pure translation to and from the vocabulary, and is listed here."""

from gateway.dialects import chat, native

UPSTREAMS = {dialect.name: dialect for dialect in (chat.DIALECT,)}

DOORS = {
    "/v1/chat/completions": chat.DOOR,
    "/v1/runs": native.RUNS_DOOR,
    "/chat": native.CHAT_DOOR,
}
