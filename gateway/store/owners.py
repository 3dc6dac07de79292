"""What is stored for each end user beside runs and conversations, so that it can be erased.

owned:ACCOUNT   an index of keys, each for as long as the key lasts
users:ACCOUNT   for a team (an end user with users of its own), an index of their accounts
"""

from gateway.callers import Caller
from gateway.store import lists
from gateway.store.base import Change, Delete, Expire, Index, Store, Unindex, Write


def keeping(key: str, seconds: float | None, owner: Caller) -> list[Write]:
    """Keep a key for so long, unless its owner is erased first."""
    if not owner.parent:
        return [Expire(key, seconds)]
    listed = Index(f"owned:{owner.account}", key, lists.now(), seconds)
    return [Expire(key, seconds), listed, *enrolling(owner)]


def enrolling(caller: Caller) -> list[Write]:
    """Lets the erasure of a team find this user of its own."""
    teams = caller.lineage[1:-1]
    return [Index(f"users:{team.account}", caller.account, lists.now()) for team in teams]


async def with_its_users(store: Store, caller: Caller) -> list[Caller]:
    """The caller comes last."""
    accounts = await lists.members(store, f"users:{caller.account}")
    return [*(caller_in(account)[0] for account in accounts), caller]


def caller_in(text: str) -> tuple[Caller, str]:
    """Reads back the `Caller.account` that starts a text: `3:key/2:u1:rest` gives u1, and `rest`.

    The caller's rights are not known.
    """
    caller = None
    while True:
        length, _, text = text.partition(":")
        name, text = text[: int(length)], text[int(length) :]
        caller = Caller(name, parent=caller)
        if not text.startswith("/"):
            return caller, text[1:]
        text = text[1:]


async def erase(store: Store, owner: Caller) -> int:
    """Returns how many keys it had."""
    owned = await lists.members(store, index := f"owned:{owner.account}")
    for keys in lists.in_batches(owned):
        await store.commit([Change([*map(Delete, keys), *(Unindex(index, key) for key in keys)])])
    return len(owned)


def striking_off(owner: Caller) -> list[Write]:
    """Undoes `enrolling`."""
    return [Unindex(f"users:{team.account}", owner.account) for team in owner.lineage[1:-1]]
