"""The responses that one socket can go on from, though the store does not have them."""

from functools import partial
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gateway.doors.uploads import Upload, Uploads
from gateway.messages import Json, Message

_PER_LANE = 4


class Past(Struct, frozen=True):
    """What comes before a request's input: a `stored` run or a `history`, and then `items`."""

    stored: str | None = None
    history: list[Message] = []
    items: list[Json] = []


class _Held(NamedTuple):
    lane: str | None
    past: bytes
    share: Upload


class HeldResponses:
    """The latest few of each lane. A client that names a forgotten one sends its history again."""

    def __init__(self, budget: Uploads) -> None:
        self._budget = budget
        self._held: dict[str, _Held] = {}

    def find(self, response: str) -> Past | None:
        held = self._held.get(response)
        return msgspec.json.decode(held.past, type=Past) if held else None

    def add(self, lane: str | None, response: str, past: Past) -> None:
        share = Upload(self._budget, partial(self._forget, response))
        held = self._held[response] = _Held(lane, msgspec.json.encode(past), share)
        of_lane = [id for id, other in self._held.items() if other.lane == lane]
        for id in {*of_lane[:-_PER_LANE], *[*self._held][: -self._budget.limits.runs_per_socket]}:
            self._forget(id)
        share.hold(len(held.past))

    def clear(self) -> None:
        for response in [*self._held]:
            self._forget(response)

    def _forget(self, response: str, cause: object = None) -> None:
        self._held.pop(response).share.end()
