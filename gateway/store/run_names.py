"""The names of its own by which a client finds a run again: an idempotency key, or an alias.

idempotency:DIGEST    the run that a caller's key started, and a digest of its request
alias:ACCOUNT:NAME    fields: run, the latest run of a front end's chat; shown, the latest whose end
                      reached a client that had to come back for it
"""

from hashlib import sha256

from gateway.errors import GatewayError
from gateway.store.base import Change, Equals, Set, Store


def idempotency_key(account: str, given: str) -> str:
    return f"idempotency:{sha256(f'{account}:{given}'.encode()).hexdigest()}"


async def started_with(store: Store, key: str, fingerprint: str) -> str | None:
    [fields] = await store.get([key])
    if fields and fields["request"].decode() != fingerprint:
        message = "This Idempotency-Key was already used with a different request."
        raise GatewayError(422, "idempotency_key_reused", message)
    return fields["run"].decode() if fields else None


def alias_key(account: str, alias: str) -> str:
    return f"alias:{account}:{alias}"


async def latest_under(store: Store, account: str, alias: str) -> str:
    return (await store.get([alias_key(account, alias)]))[0].get("run", b"").decode()


async def was_shown(store: Store, account: str, alias: str, run: str) -> bool:
    return (await store.get([alias_key(account, alias)]))[0].get("shown") == run.encode()


def showing(account: str, alias: str, run: str) -> Change:
    key = alias_key(account, alias)
    return Change([Set(key, "shown", run.encode())], [Equals(key, "run", run.encode())])
