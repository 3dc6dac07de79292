"""What a drop-in client did not see, kept so that it can be put back into its history.

rounds:DIGEST       the messages behind one answer, under a digest of the caller, the `user`
                    field, the history and that answer
rounds:ACCOUNT:RUN  the same, for a client that can name the run
kept:ACCOUNT:RUN    the whole history after a run, for a client that names it as `previous`
"""

import hashlib

import msgspec

from gateway.engine.progress import Progress
from gateway.errors import GatewayError
from gateway.messages import Message, Prompt
from gateway.store.base import Expire, Set, Store, Write
from gateway.store.plan import Plan
from gateway.streaming import history

_decode_messages = msgspec.json.Decoder(list[Message]).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def _keys(account: str, prompt: Prompt, previous: str | None, messages: list[Message]) -> list[str]:
    """One key for each assistant message."""
    digest = hashlib.sha256(_encode_sorted([account, prompt.options.get("user"), previous]))
    for message in prompt.instructions:
        digest.update(_essence(message))
    keys = []
    for message in messages:
        digest.update(_essence(message))
        if message.role == "assistant":
            name = f"{account}:{message.run}" if message.run else digest.hexdigest()
            keys.append(f"rounds:{name}")
    return keys


def _essence(message: Message) -> bytes:
    """What stays the same however an SDK writes the message back."""
    chat = message.chat
    calls = [
        (call["id"], call["function"]["name"], history.arguments_of(call))
        for call in message.calls
        if call.get("function")
    ]
    parts = chat["content"] if isinstance(chat.get("content"), list) else ()
    media = [part.get(part["type"]) for part in parts if part["type"] != "text"]
    return _encode_sorted([chat["role"], message.text, calls, media, chat.get("tool_call_id")])


async def restore(
    store: Store, account: str, prompt: Prompt, previous: str | None
) -> list[Message]:
    """The prompt's messages, with each answer that has exactly one record replaced by that."""
    messages = prompt.messages
    if not any(message.chat["role"] == "assistant" for message in messages):
        return messages
    records = await store.get(_keys(account, prompt, previous, messages))
    if not any(records):
        return messages
    restored: list[Message] = []
    found = iter(records)
    for message in messages:
        record = next(found) if message.role == "assistant" else {}
        restored += _decode_messages(*record.values()) if len(record) == 1 else [message]
    return history.in_call_order(restored)


async def kept(store: Store, account: str, run: str) -> list[Message]:
    [fields] = await store.get([f"kept:{account}:{run}"])
    if not fields:
        message = "Previous response not found: it was not stored, or has expired."
        param = "previous_response_id"
        raise GatewayError(400, "previous_response_not_found", message, param=param)
    return _decode_messages(fields["messages"])


def writes(plan: Plan, progress: Progress, retention: float, answered: bool) -> list[Write]:
    """A run with an alias is remembered however it ended, since its client shows it anyway."""
    request, account, added = plan.request, plan.caller.account, progress.messages
    records = []
    is_shown = answered or request.alias
    if request.remember and is_shown and _hides_something(added, request.prompt.dialect):
        calls = [c for message in added for c in message.calls if c["id"] in progress.handed_over]
        entry = {"role": "assistant", "content": progress.text, "tool_calls": calls}
        answer = Message(entry, run=plan.id if request.alias else None)
        seen = [*request.prompt.messages, answer]
        data = msgspec.json.encode(added)
        key = _keys(account, request.prompt, request.previous, seen)[-1]
        records.append(Set(key, hashlib.sha256(data).hexdigest()[:16], data))
    if request.keep and answered:
        data = msgspec.json.encode(plan.history + added)
        records.append(Set(f"kept:{account}:{plan.id}", "messages", data))
    return [*records, *(Expire(record.key, retention) for record in records)]


def _hides_something(added: list[Message], door_dialect: str) -> bool:
    """Tool rounds, or calls whose signatures the door's dialect has no place for."""
    if len(added) != 1:
        return bool(added)
    return bool(added[0].calls and added[0].native and added[0].dialect != door_dialect)
