"""Cuts a history down to a budget, in large steps.

The steps are replayed from the first message, so a longer history is cut at the same places as
the shorter one that it grew from. That keeps the start of the prompt, and its cache, as it was.
"""

from msgspec.structs import replace

from gateway.messages import Message
from gateway.streaming.history import size

_FILL = 0.6
"""The share of the budget that is in use after a step."""
_LEFT_OUT = "[This result is left out here, to save room.]"
_SHORTEST_RESULT = 200


def shortened(messages: list[Message], budget: int, question: Message | None) -> list[Message]:
    """System messages and the turn that `question` opens always stay, so it may still be over."""
    kept: list[Message] = []
    used = floor = 0
    for message in messages:
        kept.append(message)
        used += size([message])
        # What cannot be brought under the budget is tried again only once it has grown.
        if used > max(budget, floor / _FILL) or (used > budget and message is messages[-1]):
            kept = _step(kept, int(budget * _FILL), question)
            used = floor = size(kept)
    return kept


def _step(messages: list[Message], target: int, question: Message | None) -> list[Message]:
    """Old results go first, then old turns, and last the ends of this turn's results."""
    start = max((at for at, m in enumerate(messages) if m.role == "user"), default=0)
    start = next((at for at, m in enumerate(messages) if m is question), start)
    old, turn = [_with_result_cut(m, 0) for m in messages[:start]], messages[start:]
    excess, kept = size(old) + size(turn) - target, []
    is_dropping = excess > 0
    for message in old:
        is_dropping = is_dropping and (excess > 0 or message.role != "user")
        if is_dropping and not message.is_system:
            excess -= size([message])
        else:
            kept.append(message)
    if excess > 0 and (results := [m for m in turn if m.role == "tool"]):
        share = max((size(results) - excess) // len(results), _SHORTEST_RESULT)
        turn = [_with_result_cut(message, share) for message in turn]
    return kept + turn


def _with_result_cut(message: Message, length: int) -> Message:
    # The result of a provider's built-in call has a form of its own, which text cannot replace.
    is_built_in = message.opaque and message.opaque.endswith("_output")
    if message.role != "tool" or is_built_in or size([message]) <= length + _SHORTEST_RESULT:
        return message
    content = f"{message.text[:length]}\n[The rest is left out.]" if length else _LEFT_OUT
    return replace(message, chat=message.chat | {"content": content}, native=None, opaque=None)
