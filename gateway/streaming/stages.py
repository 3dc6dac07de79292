"""Stages that a reply's text passes through before anyone sees it, however it was split."""

from collections.abc import Callable, Sequence


class TextStage:
    is_over = False
    """It will change nothing more, so it can be left out."""

    def feed(self, text: str) -> str:
        """Returns the text that may go on now."""
        raise NotImplementedError

    def flush(self) -> str:
        """Returns what was held in case more would follow: a call or the end came instead."""
        raise NotImplementedError

    def close(self) -> str:
        """The reply has ended. Returns the last of the text."""
        return self.flush()


def split_unsure(text: str, markers: Sequence[str]) -> tuple[str, str]:
    """The text up to where one of the markers may be beginning, and the rest."""
    cut = len(text)
    for marker in markers:
        at = text.find(marker[0], max(len(text) - len(marker) + 1, 0), cut)
        while at >= 0 and not marker.startswith(text[at:]):
            at = text.find(marker[0], at + 1, cut)
        cut = cut if at < 0 else at
    return text[:cut], text[cut:]


class ThinkTags(TextStage):
    """A `<think>` block that opens the text is reasoning."""

    _OPENING, _CLOSING = "<think>", "</think>"
    _LONGEST_BLANK = 200

    def __init__(self, add_reasoning: Callable[[str], None]) -> None:
        self._add_reasoning = add_reasoning
        self._held = ""
        self._is_inside = self._has_thought = self._is_after = False

    def feed(self, text: str) -> str:
        if self.is_over:
            return text
        text, self._held = self._held + text, ""
        if not (self._is_inside or self._is_after):
            start = text.lstrip()
            if not start.startswith(self._OPENING):
                if self._OPENING.startswith(start) and len(text) < self._LONGEST_BLANK:
                    self._held = text
                    return ""
                self.is_over = True
                return text
            self._is_inside, text = True, start.removeprefix(self._OPENING)
        if self._is_inside:
            thought, closing, text = text.partition(self._CLOSING)
            if not closing:
                thought, self._held = split_unsure(thought, (self._CLOSING,))
            self._think(thought)
            self._is_inside, self._is_after = not closing, bool(closing)
        text = text.lstrip()
        self.is_over = bool(text)
        return text

    def flush(self) -> str:
        held, self._held = self._held, ""
        if not self._is_inside:
            return held
        self._think(held)
        return ""

    def _think(self, thought: str) -> None:
        if thought := thought if self._has_thought else thought.lstrip():
            self._has_thought = True
            self._add_reasoning(thought)


class StopSequences(TextStage):
    """The text ends before the first sequence to be completed, of which `on_stop` is told."""

    def __init__(self, sequences: Sequence[str], on_stop: Callable[[str], None]) -> None:
        self._sequences = sequences
        self._on_stop = on_stop
        self._held = ""
        self._has_stopped = False

    def feed(self, text: str) -> str:
        if self._has_stopped:
            return ""
        text, self._held = self._held + text, ""
        found = [(at + len(s), at, s) for s in self._sequences if (at := text.find(s)) >= 0]
        if not found:
            text, self._held = split_unsure(text, self._sequences)
            return text
        _, at, sequence = min(found)
        self._has_stopped = True
        self._on_stop(sequence)
        return text[:at]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
