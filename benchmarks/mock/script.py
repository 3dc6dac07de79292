"""What a prompt tells the mock model to do. Every server passes a prompt on, so it rides there."""

import re

import msgspec

PROMPT = re.compile(rb"bench:([0-9a-f]+)")
LAST_WORD = "last"


class Script(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tool round or a recording, if there is one, and then numbered tokens: `w~0 w~1 `."""

    tokens: int | None = 1
    """`None` goes on until the mock is told to release its streams, then says `LAST_WORD`."""
    word: str = "w"
    gap_ms: int = 0
    """Above 0, each token is its own write and carries the time it was sent: `w~0@123 `."""
    sentence: int = 0
    """Above 0, this many paced tokens end in a full stop."""
    tell_size: bool = False
    """Each token carries the size of the request that reached the model instead."""
    tool: str = "wait"
    waits_ms: tuple[int, ...] = ()
    """One call of `tool` for each."""
    call_ms: int = 0
    """How long the model takes to write each call."""
    argument_bytes: int = 0
    """One call of `tool` with this much text, in 4-byte fragments."""
    recording: str = ""

    @property
    def prompt(self) -> str:
        return "bench:" + msgspec.json.encode(self).hex()

    @property
    def calls(self) -> int:
        return 1 if self.argument_bytes else len(self.waits_ms)


def last_script(body: bytes) -> Script:
    found = PROMPT.match(body, body.rfind(b"bench:"))
    if found is None:
        raise ValueError("no script in the request")
    return msgspec.json.decode(bytes.fromhex(found[1].decode()), type=Script)
