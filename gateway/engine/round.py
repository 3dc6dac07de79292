"""One model call within a run: what it is asked, and where the parts of its reply go."""

import asyncio
from typing import Any

from gateway.engine.config import RunConfig
from gateway.engine.executor import Executor
from gateway.engine.progress import Progress
from gateway.engine.reading import mend
from gateway.engine.seams import CallModel, Sink
from gateway.engine.spending import usage_spent
from gateway.events import Frame, RoundReport, Token, now
from gateway.messages import Message
from gateway.streaming import history
from gateway.streaming.assembler import Assembler, Call
from gateway.streaming.marks import mark_of
from gateway.streaming.shown_calls import Handover, Preview
from gateway.streaming.usage import add_usage
from gateway.upstream.request import ModelRequest


async def next_request(config: RunConfig, progress: Progress) -> ModelRequest:
    messages, asked = config.history + progress.messages, config.request
    offered = await config.tools.offered(messages, asked.prompt)
    has_next = progress.counted_rounds < config.max_rounds
    return ModelRequest(
        model=config.model,
        prompt=asked.prompt,
        messages=_instructed(messages, offered.instructions),
        server_tools=offered,
        first_round=progress.round == 1,
        stream=asked.stream,
        forward=asked.drop_in and not _holds_text(config),
        goes_on=bool(asked.conversation or (config.tools and has_next)),
    )


def _holds_text(config: RunConfig) -> bool:
    """A structured answer is the last round's text alone, and only its end shows which that is."""
    has_rounds = config.tools or (config.client_tools and not config.request.drop_in)
    return bool(has_rounds) and config.request.prompt.is_structured


class Round:
    def __init__(self, config: RunConfig, progress: Progress, sink: Sink, executor: Executor):
        self._config = config
        self._progress = progress
        self._sink = sink
        self._executor = executor
        self._shown: Preview | Handover | None = None
        self._parting = progress.parting
        self._holds_text = _holds_text(config)
        self.was_silent = False

    @property
    def _has_next(self) -> bool:
        return self._progress.counted_rounds < self._config.max_rounds

    async def play(self, call_model: CallModel) -> Assembler:
        """What was said and used is counted however the call ends."""
        config, ids = self._config, self._executor.call_ids
        request = await next_request(config, self._progress)
        on_text = self._on_text if self._parting or self._holds_text else self._sink.add
        max_calls = config.settings.limits.calls_per_round
        reply = self._reply = Assembler(on_text, self._on_call, ids, config, max_calls)
        began, was_cancelled = now(), False
        try:
            await call_model(request, reply)
            self._complete(reply)
            return reply
        except BaseException as error:
            was_cancelled = isinstance(error, asyncio.CancelledError)
            self._progress.unnoted = "" if self._holds_text else reply.text
            raise
        finally:
            self._account(request, began, was_cancelled)
            reply.release()

    def _on_text(self, kind: type, *fields: Any) -> None:
        if kind is Token and self._holds_text:
            return
        if self._parting and (kind is Token or (kind is Frame and self._reply.has_text)):
            self._sink.add(Token, self._parting)
            self._progress.text += self._parting
            self._parting = ""
        self._sink.add(kind, *fields)

    def _account(self, request: ModelRequest, began: int, was_cancelled: bool) -> None:
        progress, reply = self._progress, self._reply
        progress.text += "" if self._holds_text else reply.text
        progress.refusal += reply.refusal
        progress.usage = add_usage(progress.usage, reply.usage)
        if not reply.author:
            return
        if was_cancelled or reply.usage or reply.has_output or reply.was_rewritten:
            usage = usage_spent(request, reply)
            progress.tokens_spent += usage["total_tokens"]
            cost = reply.cost if usage is reply.usage else reply.author.cost(usage)
            progress.usd_spent += cost or 0
        first_token = reply.spoke_at and reply.spoke_at - began
        report = RoundReport(
            reply.author.model, began, first_token, now() - began, reply.usage, reply.cost
        )
        progress.rounds.append(report)

    def _on_call(self, call: Call) -> None:
        config, add = self._config, self._sink.add
        forms = config.request.prompt.call_forms
        self._shown = self._shown or (
            Handover(
                add,
                {*config.client_tools} - self._reply.withheld,
                config.tools,
                forms,
                self._mark(call),
            )
            if config.request.drop_in
            else Preview(add, self._executor.call_ids, config)
        )
        self._shown.update(call)
        if call.written.closed and self._has_next:
            self._executor.start_early(call)

    def _mark(self, call: Call) -> str:
        """For the ids of a client's calls, where the run may keep something from that client."""
        config, reply = self._config, self._reply
        is_rewritten = reply.author and not reply.author.forwards
        may_hide = (
            config.tools or reply.withheld or (is_rewritten and (reply.reasoning or call.extra))
        )
        return mark_of(config.run) if may_hide else ""

    def _complete(self, reply: Assembler) -> None:
        """The reply has ended cleanly: fix its calls, and add it to the history."""
        reply.settle()
        if self._shown:
            if self._config.tools or not self._config.request.drop_in:
                for call in reply.calls:
                    mend(call, self._config)
            self._executor.confirm(reply.calls)
            shown = reply.calls
            if self._config.request.drop_in:
                shown = [call for call in shown if self._is_the_clients(call.name)]
                self._progress.handed_over = [call.id for call in shown]
            self._shown.finish(shown)
        if self._holds_text and reply.text and (not reply.calls or reply.finish != "stop"):
            self._holds_text = False
            self._on_text(Token, reply.text)
        entry, author = history.reply_entry(reply), reply.author
        if (entry["content"] or "").strip() or reply.calls or (author and author.has_own_output):
            self._progress.was_forwarded = bool(author and author.forwards)
            self._progress.messages.append(author.signed(entry) if author else Message(entry))
        else:
            self.was_silent = reply.finish == "stop" and not reply.was_rewritten

    def _is_the_clients(self, name: str) -> bool:
        """A mere relay hands over every call, but for those that only an approval could run."""
        known = self._config.known_tools.get(name)
        is_relayed = not self._config.tools and not (known and known.tool.approval)
        return (
            is_relayed or name in self._config.client_tools
        ) and name not in self._reply.withheld


def _instructed(messages: list[Message], instructions: list[Message]) -> list[Message]:
    """With `instructions` at the end of the system prompt."""
    if not instructions:
        return messages
    place = next((n for n, message in enumerate(messages) if not message.is_system), 0)
    return [*messages[:place], *instructions, *messages[place:]]
