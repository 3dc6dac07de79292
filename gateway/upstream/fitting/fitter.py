"""Looks for a form of one request that its upstream will take, and remembers what worked."""

import re
from typing import NamedTuple

from gateway.errors import TOO_LONG, BadRequest, Failure
from gateway.messages import Prompt
from gateway.upstream.fitting import writing
from gateway.upstream.fitting.advice import advice_for
from gateway.upstream.fitting.lessons import ABOUT_PAST_ANSWERS, Advice, Lesson, UseResponses
from gateway.upstream.fitting.outgoing import Outgoing
from gateway.upstream.request import ModelRequest, Written
from gateway.upstream.router import Target

_MOST_STEPS = 12
_MOST_LESSONS = 48
_REFUSALS = (400, 404, 405, 422)
_TRACE_ID = re.compile(r"\b[0-9a-f-]{16,}\b|\breq\w*\d\w*")


class _Step(NamedTuple):
    """The advice being tried, the refusal that led to it, and what else that suggested."""

    advice: Advice
    refusal: str
    others: list[Advice]


class Fitter:
    """Send `written`. After a refusal ask `adapt`, and once it is taken call `remember`."""

    __slots__ = ("_known", "_request", "_steps", "_subject", "_target", "written")

    def __init__(self, request: ModelRequest, target: Target) -> None:
        self._request = request
        self._target = target
        self._steps: list[_Step] = []
        self._known: tuple[Lesson, ...] = ()
        self._subject: tuple[str, int] | None = None
        """What its lessons are remembered under. A request that is only relayed has none."""
        at_home = request.prompt.dialect == target.connection.dialect.name
        if at_home and request.is_relayed and not target.is_fallback:
            self.written = writing.relayed(request, target)
            return
        self._subject = (target.model, _reasoning_of(request.prompt))
        self._known = target.connection.lessons.get(self._subject, ())
        try:
            _, self.written = self._write()
        except BadRequest:  # what others needed must not bar a request that Responses cannot say
            self._known = tuple(each for each in self._known if type(each) is not UseResponses)
            _, self.written = self._write()

    def adapt(self, refusal: Failure) -> bool:
        """Whether there is another form to try."""
        steps, said = self._steps, _TRACE_ID.sub("", refusal.message)
        may_change = self._subject or self._target.connection.settings.fallbacks
        if not may_change or len(steps) >= _MOST_STEPS:
            return False
        did_not_help = bool(steps) and said == steps[-1].refusal
        if not did_not_help:
            refused, written = self._write()
            crossed = self._request.prompt.dialect != refused.dialect.name
            options = advice_for(refusal, refused, crossed=crossed)
            if not self._subject:  # only what a fallback may have left in the client's history
                options = [each for each in options if isinstance(each.lesson, ABOUT_PAST_ANSWERS)]
            if self._try(options, said, written):
                return True
        if not steps or refusal.status not in _REFUSALS or refusal.code == TOO_LONG:
            return False
        step = steps.pop()
        # Otherwise this refusal may be the caller's own doing, and proves nothing of the model.
        is_proven = did_not_help or refusal.status in (404, 405)
        others = [Advice(lesson, lasts and is_proven) for lesson, lasts in step.others]
        return self._try(others, step.refusal, self._write()[1])

    def remember(self) -> None:
        connection = self._target.connection
        if self.written.preamble is not None:
            connection.preambles[self.written.preamble] = True
        lasting = [step.advice.lesson for step in self._steps if step.advice.is_lasting]
        if lasting and self._subject:
            known = dict.fromkeys((*connection.lessons.get(self._subject, ()), *lasting))
            connection.lessons[self._subject] = tuple(known)[-_MOST_LESSONS:]

    def _try(self, options: list[Advice], refusal: str, refused: Written) -> bool:
        """Takes the first advice that changes the request."""
        is_usual = True
        for position, advice in enumerate(options, 1):
            try:
                _, written = self._write(advice.lesson)
            except BadRequest:  # the other API cannot say this request, but may suit the next
                is_usual = False
                continue
            if written.body != refused.body:
                self.written = written
                advice = Advice(advice.lesson, advice.is_lasting and is_usual)
                self._steps.append(_Step(advice, refusal, options[position:]))
                return True
        return False

    def _write(self, *more: Lesson) -> tuple[Outgoing, Written]:
        tried = (step.advice.lesson for step in self._steps)
        lessons = tuple(dict.fromkeys((*self._known, *tried, *more)))
        return writing.fitted(self._request, self._target, lessons)


def _reasoning_of(prompt: Prompt) -> int:
    """What a model refuses depends on how it is told to reason, so lessons are kept apart by it."""
    fields = prompt.options | (prompt.native or {})
    kinds = [fields.get("reasoning_effort")]
    for name in ("thinking", "reasoning"):
        if isinstance(setting := fields.get(name), dict):
            kinds.append(setting.get("type") or setting.get("effort"))
    return hash(repr(kinds))
