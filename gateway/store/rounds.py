"""The messages behind an answer that its client never saw, and the two ways to find them.

rounds:ACCOUNT:RUN  one field: all the messages that the run added
rounds:DIGEST       for a history that ends in an answer, the runs that gave it, each under a
                    digest of its messages. A record from format 1 has the messages themselves.
digests:ACCOUNT     exists while this owner may have such a record, so that nobody else's history
                    need be hashed. Format 1 named no owner, so its ACCOUNT is empty.
"""

import hashlib
from collections.abc import Sequence

import msgspec
from msgspec.json import encode

from gateway.engine.progress import Progress
from gateway.messages import Message
from gateway.store import owners
from gateway.store.base import Expire, Set, Store, Write
from gateway.store.plan import Plan
from gateway.streaming import history

PREFIX = "rounds:"
_HAS_DIGESTS = "digests:"

_decode_messages = msgspec.json.Decoder(list[Message]).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Trail:
    """A client's history so far, hashed only if a digest is asked for.

    It begins anew at each answer that names its run, since clients rewrite what lies further back.

    `is_private` says that no other end user can have the same history. One that is not private may
    only lead to a single message, which holds no tool's result, only what the model itself wrote.
    """

    def __init__(self, plan: Plan) -> None:
        self.is_private = bool(plan.owner.parent)
        self._owner = [plan.caller.account, plan.user, plan.request.previous]
        self._digest = hashlib.sha256(_encode_sorted(self._owner))
        self._unhashed = list(plan.request.prompt.instructions)

    def add(self, message: Message) -> None:
        if message.run:
            self.is_private, self._unhashed = True, []
            self._digest = hashlib.sha256(_encode_sorted([*self._owner, message.run]))
        else:
            self._unhashed.append(message)

    def digest(self) -> str:
        for message in self._unhashed:
            self._digest.update(_essence(message))
        self._unhashed = []
        return self._digest.hexdigest()


def _essence(message: Message) -> bytes:
    """What stays the same however an SDK writes the message back."""
    chat = message.chat
    calls = [
        (call["id"], function["name"], history.arguments_in(function.get("arguments")))
        for call in message.calls
        if (function := call.get("function"))
    ]
    parts = chat["content"] if isinstance(chat.get("content"), list) else ()
    media = [part.get(part["type"]) for part in parts if part["type"] != "text"]
    return _encode_sorted([chat["role"], message.text, calls, media, chat.get("tool_call_id")])


def key_of(account: str, run: str) -> str:
    return f"{PREFIX}{account}:{run}"


def saving(plan: Plan, progress: Progress, is_answered: bool, seconds: float) -> list[Write]:
    """A run with an alias is remembered however it ended, since its client shows it anyway."""
    request, added = plan.request, progress.messages
    is_wanted = is_answered or request.alias or progress.had_side_effect
    if not (request.remember and is_wanted and _hides_something(progress)):
        return []
    data = encode(added)
    field = hashlib.sha256(data).hexdigest()[:16]
    records = [Set(key_of(plan.caller.account, plan.id), field, data)]
    if is_answered and not request.alias:
        calls = [c for message in added for c in message.calls if c["id"] in progress.handed_over]
        answer = Message({"role": "assistant", "content": progress.text, "tool_calls": calls})
        trail = Trail(plan)
        for message in (*request.prompt.messages, answer):
            trail.add(message)
        if trail.is_private or len(added) == 1:
            records.append(Set(PREFIX + trail.digest(), field, plan.id.encode()))
            records.append(Set(_HAS_DIGESTS + plan.owner.account, "any", b""))
    kept = (
        write for record in records for write in owners.keeping(record.key, seconds, plan.owner)
    )
    return [*records, *kept]


def _hides_something(progress: Progress) -> bool:
    """Whether the client missed tool rounds, or the signatures of its own calls."""
    if len(added := progress.messages) != 1:
        return bool(added)
    return bool(added[0].calls and added[0].native and not progress.was_forwarded)


async def of_runs(store: Store, account: str, runs: Sequence[str]) -> dict[str, list[Message]]:
    records = await store.get([key_of(account, run) for run in runs]) if runs else []
    found = ((run, fields) for run, fields in zip(runs, records, strict=True) if fields)
    return {run: _decode_messages(fields.popitem()[1]) for run, fields in found}


async def may_have_digests(store: Store, plan: Plan) -> bool:
    return any(await store.get([_HAS_DIGESTS + plan.owner.account, _HAS_DIGESTS]))


def noting_ownerless_digests(seconds: float) -> list[Write]:
    return [Set(_HAS_DIGESTS, "any", b""), Expire(_HAS_DIGESTS, seconds)]


async def of_digests(
    store: Store, account: str, digests: Sequence[str]
) -> dict[str, list[Message]]:
    """A digest that several different records share gives nothing: any could be the wrong one."""
    records = await store.get([PREFIX + digest for digest in digests]) if digests else []
    values = {d: f.popitem()[1] for d, f in zip(digests, records, strict=True) if len(f) == 1}
    found = {digest: _decode_messages(v) for digest, v in values.items() if v.startswith(b"[")}
    runs = {value.decode(): digest for digest, value in values.items() if digest not in found}
    return found | {runs[run]: m for run, m in (await of_runs(store, account, [*runs])).items()}
