"""One line of `gateway doctor`'s report."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAULT"]
    part: str
    text: str
