"""Protocols. Each is a pure translation to and from the vocabulary, and is listed here."""

from gateway.dialects import anthropic, chat, responses

UPSTREAMS = {
    dialect.name: dialect for dialect in (chat.DIALECT, anthropic.DIALECT, responses.DIALECT)
}
