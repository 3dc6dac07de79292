"""Protocols. Each is a pure translation to and from the vocabulary, and is listed here."""

from gateway.dialects import anthropic, chat, native, responses

UPSTREAMS = {
    dialect.name: dialect for dialect in (chat.DIALECT, anthropic.DIALECT, responses.DIALECT)
}

DOORS = {
    "/v1/chat/completions": chat.DOOR,
    "/v1/messages": anthropic.DOOR,
    "/v1/responses": responses.DOOR,
    "/v1/runs": native.RUNS_DOOR,
    "/chat": native.CHAT_DOOR,
}
