"""Keeps an SDK's own retry from repeating a side effect.

A retry has only its number and its body to say whose it is, and another end user may have sent the
same. So it goes on from an earlier attempt's results only where just one attempt can be its own.
Where that is in doubt and a side effect has begun, it is refused.
"""

import asyncio
import hashlib
import time

from msgspec.json import encode
from msgspec.structs import replace

from gateway.commands import RunRequest, Sender
from gateway.engine.progress import Progress
from gateway.errors import GatewayError
from gateway.runs.node import TICK
from gateway.runs.services import Services
from gateway.store import attempts, rounds
from gateway.store.attempts import Attempt
from gateway.streaming import history
from gateway.tools.toolset import Toolset

_LONGEST_PAUSE = 120
"""The SDKs wait no longer than this between two attempts, whatever `Retry-After` says."""
_USUAL_PAUSE = 30
"""A client that was left without an answer is back within this, if it comes back by itself."""
_FORGOTTEN = 3600
"""An attempt that ended this long ago is removed from the store."""


def could_repeat(tools: Toolset) -> bool:
    return any(not registered.tool.read_only for registered in tools.values())


async def begin(
    services: Services, run: str, request: RunRequest, sender: Sender
) -> tuple[Attempt, Progress]:
    """The attempt that a request is, and the progress that it starts from."""
    assert sender.attempt is not None
    store, account = services.store, sender.caller.account
    digest = hashlib.sha256(encode([account, sender.upstream_key, request])).hexdigest()
    attempt = Attempt(digest, run, sender.attempt, services.node, time.time())
    if not attempt.number:
        return attempt, Progress()

    has_waited, span = False, sender.timeout + _LONGEST_PAUSE
    while True:
        seen = await attempts.alike(store, attempt)
        earlier = [a for a in seen.attempts if a.number < attempt.number]
        lapsed = [a for a in earlier if a.started + span * attempt.number < attempt.started]
        possible = _possibly_its_own([a for a in earlier if a not in lapsed])
        lapsed = [a for a in lapsed if a.ended and a.ended + _FORGOTTEN < attempt.started]
        if not (has_waited or any(other.has_acted for other in possible)):
            failed = next((other for other in possible if other.ended), None)
            if not any(await store.commit([attempt.following(seen, failed, lapsed)])):
                return attempt, Progress()
        elif len(possible) != 1 or not (own := possible[0]).has_acted:
            raise _refusal()
        elif (
            not own.ended
            and time.time() < attempt.started + span
            and own.node in await store.beat()
        ):
            has_waited = True
            await asyncio.sleep(TICK)
        else:
            progress = await _left_by(services, account, own)
            heir = replace(attempt, has_acted=True, rounds=own.rounds)
            if not any(await store.commit([heir.following(seen, own, lapsed)])):
                return heir, progress
            has_waited = True


def _possibly_its_own(earlier: list[Attempt]) -> list[Attempt]:
    """The latest, and those that were not over and done with when that one began."""
    if not earlier:
        return []
    latest = max(earlier, key=lambda attempt: attempt.started)
    needs_retry = latest.ended or latest.has_acted
    return [
        other
        for other in earlier
        if other is latest
        or not other.ended
        or other.ended + (0 if other.is_answered and needs_retry else _USUAL_PAUSE) > latest.started
    ]


async def _left_by(services: Services, account: str, attempt: Attempt) -> Progress:
    """Its finished rounds. Calls that were meant for the client never reached it."""
    left = await rounds.of_runs(services.store, account, [attempt.rounds] if attempt.rounds else [])
    if not left:
        raise _refusal()
    messages = left.popitem()[1]
    while messages and messages[-1].role != "tool":
        messages.pop()
    count = sum(message.role == "assistant" for message in messages)
    return Progress(round=count, messages=history.paired(messages), had_side_effect=True)


def _refusal() -> GatewayError:
    message = (
        "An earlier attempt at this request may have had a side effect, so the SDK's retry was not "
        "run. With an Idempotency-Key header, a retry gets the first attempt's answer."
    )
    error = GatewayError(409, "already_attempted", message)
    error.failure = replace(error.failure, after_side_effect=True)
    return error
