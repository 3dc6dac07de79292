"""A run's events, in the log events:RUN. An entry holds many, and is numbered by its last."""

import msgspec

from gateway.events import Event
from gateway.store.base import Entry, Store

_TOKEN_MARK = b"\x01"
_decode_events = msgspec.json.Decoder(list[Event]).decode


def log_of(run: str) -> str:
    return f"events:{run}"


def _token_head(run: str) -> bytes:
    return b'{"type":"token","run":"%b","seq":' % run.encode()


def entry_of(events: list[Event]) -> bytes:
    """Their JSON, with a byte that JSON never holds standing for how each token begins."""
    return msgspec.json.encode(events).replace(_token_head(events[0].run), _TOKEN_MARK)


def events_in(run: str, entries: list[Entry], after: int) -> list[Event]:
    """Entries overlap where a write was tried twice."""
    events: list[Event] = []
    for last, data in entries:
        stored = _decode_events(data.replace(_TOKEN_MARK, _token_head(run)))
        events += [event for event in stored if event.seq > after]
        after = last
    return events


async def all_events(store: Store, run: str, after: int = 0) -> list[Event]:
    events: list[Event] = []
    while entries := (await store.read([(log_of(run), after)], 50))[0]:
        events += events_in(run, entries, after)
        after = entries[-1][0]
    return events
