"""Writes one call for one upstream, and writes it anew for as long as its refusals show how."""

import re
from typing import NamedTuple

from msgspec.json import encode

from gateway.dialects import UPSTREAMS, hints
from gateway.dialects.base import Dialect, ModelCall
from gateway.errors import TOO_LONG, BadRequest, Failure
from gateway.messages import Message, Prompt
from gateway.streaming import history
from gateway.upstream.fitting import caching, upfront
from gateway.upstream.fitting.advice import Advice, advice_for
from gateway.upstream.fitting.lessons import (
    ApplyStops,
    Lesson,
    NoCacheMarks,
    NoToolImages,
    UseResponses,
)
from gateway.upstream.fitting.outgoing import Outgoing
from gateway.upstream.request import ModelRequest, Written
from gateway.upstream.router import Target

_MOST_STEPS = 12
_REFUSALS = (400, 404, 405, 422)
_CHAT_ID = re.compile(".{1,40}")


class _Step(NamedTuple):
    """The advice being tried, the refusal that led to it, and what else that suggested."""

    advice: Advice
    refusal: Failure
    others: list[Advice]


class Fitter:
    """Send `written`. After a refusal ask `adapt`, and once it is taken call `remember`."""

    __slots__ = (
        "_known",
        "_last",
        "_preamble",
        "_request",
        "_steps",
        "_subject",
        "_target",
        "written",
    )

    def __init__(self, request: ModelRequest, target: Target) -> None:
        self._request = request
        self._target = target
        self._steps: list[_Step] = []
        self._last: Outgoing | None = None
        self._preamble: int | None = None
        dialect = target.connection.dialect
        if request.is_relayed and request.prompt.dialect == dialect.name and not target.is_fallback:
            forwards = not self.reads_calls
            call = self._call(dialect, request.messages, dialect.legal_id, forwards=forwards)
            body = encode(dialect.request(call))
            self.written = Written(dialect, body, request.prompt.headers, call.stream, forwards)
        else:
            self._subject = (target.model, _reasoning_of(request.prompt))
            self._known = target.connection.memory.lessons(self._subject)
            self._last, self.written = self._write(self._known)

    @property
    def reads_calls(self) -> bool:
        """Whether the reply's text is to be searched for calls."""
        return self._target.connection.settings.text_tool_calls and self._request.may_call

    def adapt(self, refusal: Failure) -> bool:
        """Whether there is another form to try."""
        steps = self._steps
        if not self._last or len(steps) >= _MOST_STEPS:
            return False
        did_not_help = bool(steps) and refusal.message == steps[-1].refusal.message
        crossed = self._request.prompt.dialect != self.written.dialect.name
        if not did_not_help and self._try(
            advice_for(refusal, self._last, crossed=crossed), refusal
        ):
            return True
        if not steps or refusal.status not in _REFUSALS or refusal.code == TOO_LONG:
            return False
        step = steps.pop()
        # Otherwise this refusal may be the caller's own doing, and proves nothing of the model.
        is_proven = did_not_help or refusal.status in (404, 405)
        others = [Advice(lesson, lasts and is_proven) for lesson, lasts in step.others]
        return self._try(others, step.refusal, before=self._write(self._lessons())[1])

    def remember(self) -> None:
        memory = self._target.connection.memory
        if self._preamble is not None:
            memory.note_preamble(self._preamble)
        if lasting := [step.advice.lesson for step in self._steps if step.advice.is_lasting]:
            memory.learn(self._subject, lasting)

    def _lessons(self) -> tuple[Lesson, ...]:
        return (*self._known, *(step.advice.lesson for step in self._steps))

    def _try(self, options: list[Advice], refusal: Failure, before: Written | None = None) -> bool:
        """Takes the first advice that changes the request."""
        lessons, before = self._lessons(), before or self.written
        for position, advice in enumerate(options, 1):
            if advice.lesson in lessons:
                continue
            try:
                outgoing, written = self._write((*lessons, advice.lesson))
            except BadRequest:  # the other API cannot say it
                continue
            if written.body != before.body:
                self._last, self.written = outgoing, written
                self._steps.append(_Step(advice, refusal, options[position:]))
                return True
        return False

    def _write(self, lessons: tuple[Lesson, ...]) -> tuple[Outgoing, Written]:
        request, connection = self._request, self._target.connection
        prompt, dialect = request.prompt, connection.dialect
        tools = len(request.server_tools) + len(prompt.tools)
        if any(type(each) is UseResponses and tools >= each.least_tools for each in lessons):
            dialect = UPSTREAMS["responses"]
        at_home = prompt.dialect == dialect.name
        stops = prompt.options.get("stop")
        if stops and dialect.name == "anthropic" and upfront.has_blank(stops):
            lessons = (*lessons, ApplyStops())
        own_stops = stops and ApplyStops() in lessons
        forwards = request.forward and at_home and not (own_stops or self.reads_calls)

        headers, dropped = prompt.headers if at_home else {}, hints.dropped(prompt, dialect)
        messages = request.messages
        if NoToolImages() in lessons:
            messages = list(map(upfront.without_tool_images, messages))
            dropped += ["images"] if messages != request.messages else []
        messages = upfront.one_system_message(messages, dialect.name)
        call = self._call(dialect, messages, dialect.legal_id or _CHAT_ID, forwards=forwards)
        outgoing = Outgoing(
            dialect, dialect.request(call), headers, dropped, len(request.server_tools)
        )
        if listed := outgoing.body.get("tools"):
            outgoing.body["tools"] = connection.memory.portable_tools(encode(listed))
            if dialect.name == "chat":
                upfront.limit_tools(outgoing, max(upfront.MOST_TOOLS, len(prompt.tools)))
        upfront.fit_fields(outgoing)
        for lesson in lessons:
            lesson.apply(outgoing)

        body = encode(outgoing.body)
        may_mark = dialect.name == "anthropic" and connection.settings.cache_marks
        if may_mark and NoCacheMarks() not in lessons and caching.is_worth_marking(body):
            body = encode(self._with_marks(outgoing).body)
        names = hints.header_safe(outgoing.dropped)
        return outgoing, Written(dialect, body, outgoing.headers, call.stream, forwards, names)

    def _with_marks(self, outgoing: Outgoing) -> Outgoing:
        request, body = self._request, outgoing.body
        has_talked = any(m.role == "assistant" and not m.calls for m in request.messages)
        goes_on = request.goes_on or has_talked or bool(request.prompt.tools)
        is_shared = goes_on or not request.first_round
        if not is_shared:
            self._preamble = caching.preamble_of(body)
            is_shared = self._target.connection.memory.has_seen(self._preamble)
        if is_shared:
            caching.mark_preamble(body)
        # The next round is not forced, and a change of choice loses the cached messages.
        is_forced = outgoing.get("tool_choice.type") in ("any", "tool")
        ends_oddly = is_forced or "tool_choice" in outgoing.dropped
        caching.mark_history(body, goes_on=goes_on and not ends_oddly)
        return outgoing

    def _call(
        self,
        dialect: Dialect,
        messages: list[Message],
        legal_id: re.Pattern[str] | None,
        *,
        forwards: bool,
    ) -> ModelCall:
        request, target = self._request, self._target
        prompt = request.prompt
        if prompt.opaque and prompt.dialect != dialect.name:
            raise history.inexpressible(prompt.opaque, dialect.name)
        messages = history.fit(
            messages,
            dialect=dialect.name,
            upstream=target.connection.name,
            is_fallback=target.is_fallback,
            legal_id=legal_id,
            foreign_id=dialect.foreign_id,
        )
        return ModelCall(
            prompt=prompt,
            model=target.model,
            messages=messages,
            server_tools=request.server_tools.declarations(dialect),
            first_round=request.first_round,
            # Only a call that is purely relayed gains nothing from streaming.
            stream=request.stream or bool(request.server_tools) or not forwards,
            upstream=target.connection.settings,
        )


def _reasoning_of(prompt: Prompt) -> int:
    """What a model refuses depends on how it is told to reason, so lessons are kept apart by it."""
    fields = prompt.options | (prompt.native or {})
    settings = [fields.get(name) for name in ("thinking", "reasoning")]
    kinds = [each.get("type") or each.get("effort") for each in settings if isinstance(each, dict)]
    return hash(repr((fields.get("reasoning_effort"), *kinds)))
