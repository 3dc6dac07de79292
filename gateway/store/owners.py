"""What is stored for each end user beside runs and conversations, so that it can be erased.

owned:ACCOUNT   an index of keys, each for as long as the key lasts
users:ACCOUNT   an index of the accounts under one that has a parent itself, as a team has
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
    """For a text that starts with an account: its caller, with no rights known, and the rest."""
    caller = None
    while True:
        length, _, text = text.partition(":")
        end = int(length)
        caller, joint, text = (
            Caller(text[:end], parent=caller),
            text[end : end + 1],
            text[end + 1 :],
        )
        if joint != "/":
            return caller, text


async def erase(store: Store, owner: Caller) -> int:
    """Returns how many keys it had."""
    owned = await lists.members(store, index := f"owned:{owner.account}")
    for keys in lists.in_batches(owned):
        await store.commit([Change([*map(Delete, keys), *(Unindex(index, key) for key in keys)])])
    return len(owned)


def striking_off(owner: Caller) -> list[Write]:
    return [Unindex(f"users:{team.account}", owner.account) for team in owner.lineage[1:-1]]
