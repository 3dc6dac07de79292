"""Cuts streamed text into sentences and lines, at the same places however it arrives."""

import re

LONGEST = 2000
"""No text is held back beyond this many characters."""

# A full stop ends a sentence only before a space, since it is also found in numbers and names.
_END = re.compile(r"""[\n。！？｡؟।॥።]|[.!?…]["')\]”’*_]{0,3}\s""")
_LONGEST_END = 5
# Where a long run of text is cut, at the best place that it has: not within a number, or a word.
_PAUSES = (re.compile(r"(?s).+[^\W\d][\s，、；](?=[^\W\d])"), re.compile(r"(?s).+\s"))


class Sentences:
    __slots__ = ("_held",)

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> list[str]:
        """The sentences that this piece completes."""
        scanned, text = len(self._held) - _LONGEST_END, self._held + piece
        whole: list[str] = []
        start = 0
        while True:
            found = _END.search(text, max(start, scanned), start + LONGEST)
            if not found and len(text) - start >= LONGEST:
                pauses = (pause.match(text, start, start + LONGEST) for pause in _PAUSES)
                found = next(filter(None, pauses), None)
            elif not found:
                self._held = text[start:]
                return whole
            end = found.end() if found else start + LONGEST
            whole.append(text[start:end])
            start = end

    def rest(self) -> list[str]:
        held, self._held = self._held, ""
        return [held] if held else []
