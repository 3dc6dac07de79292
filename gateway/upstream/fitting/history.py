"""A history in the form that one upstream takes."""

import hashlib
import re
from collections.abc import Sequence

from msgspec.structs import replace

from gateway.dialects.translation import inexpressible
from gateway.messages import Message


def fit(
    messages: Sequence[Message],
    *,
    dialect: str,
    upstream: str,
    is_fallback: bool,
    legal_id: re.Pattern[str] | None,
    foreign_id: re.Pattern[str],
) -> list[Message]:
    """With `native` only where it belongs, and with call ids that the upstream accepts."""
    fitted = []
    renamed: dict[str, str] = {}
    seen: set[str] = set()
    for position, message in enumerate(messages):
        chat, author = message.chat, message.author
        at_home = message.dialect == dialect and (not author or author == upstream)
        if calls := chat.get("tool_calls"):
            foreign = author != upstream and (author or is_fallback)
            pattern = foreign_id if foreign else None if at_home and message.native else legal_id
            renamed = {}
            for call in calls:
                id = call["id"]
                if pattern and (id in seen or not pattern.fullmatch(id)):
                    renamed[id] = hashlib.sha256(f"{position}:{id}".encode()).hexdigest()[:9]
            for call in calls:
                seen.add(call["id"])
            if renamed:
                calls = [call | {"id": renamed.get(call["id"], call["id"])} for call in calls]
                chat = chat | {"tool_calls": calls}
        elif renamed and chat.get("tool_call_id") in renamed:
            chat, at_home = chat | {"tool_call_id": renamed[chat["tool_call_id"]]}, False
        if message.opaque and not at_home:
            raise inexpressible(message.opaque, dialect)
        if chat is not message.chat or (message.native and not at_home):
            message = replace(message, chat=chat, native=None)
        fitted.append(message)
    return fitted
