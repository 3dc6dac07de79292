"""One model call within a run: what it is asked, and where the parts of its reply go."""

import asyncio

from gateway.engine.config import RunConfig
from gateway.engine.executor import Executor
from gateway.engine.progress import Progress
from gateway.engine.reading import mend
from gateway.engine.seams import CallModel, Sink
from gateway.engine.spending import usage_spent
from gateway.messages import Message
from gateway.streaming import history
from gateway.streaming.assembler import Assembler, Call
from gateway.streaming.marks import mark_of
from gateway.streaming.shown_calls import Handover, Preview
from gateway.upstream.request import ModelRequest


class Round:
    __slots__ = ("_config", "_executor", "_progress", "_reply", "_shown", "_sink")

    def __init__(self, config: RunConfig, progress: Progress, sink: Sink, executor: Executor):
        self._config = config
        self._progress = progress
        self._sink = sink
        self._executor = executor
        self._shown: Preview | Handover | None = None

    @property
    def _has_next(self) -> bool:
        return self._progress.counted_rounds < self._config.max_rounds

    async def play(self, call_model: CallModel) -> Assembler:
        """What was said and used is counted however the call ends."""
        config, progress, ids = self._config, self._progress, self._executor.call_ids
        messages = config.history + progress.messages
        offered = await config.tools.offered(messages, config.request.prompt)
        request = ModelRequest(
            model=config.model,
            prompt=config.request.prompt,
            messages=_instructed(messages, offered.instructions),
            server_tools=offered,
            first_round=progress.round == 1,
            stream=config.request.stream,
            forward=config.request.drop_in,
            goes_on=bool(config.request.conversation or (config.tools and self._has_next)),
        )
        max_calls = config.settings.limits.calls_per_round
        reply = self._reply = Assembler(self._sink.add, self._on_call, ids, config, max_calls)
        was_cancelled = False
        try:
            await call_model(request, reply)
            self._complete(reply)
            return reply
        except asyncio.CancelledError:
            was_cancelled = True
            raise
        finally:
            progress.text += reply.text
            progress.refusal += reply.refusal
            progress.usage = history.add_usage(progress.usage, reply.usage)
            if was_cancelled or reply.usage or reply.has_output:
                progress.tokens_spent += usage_spent(request, reply)["total_tokens"]
            reply.release()

    def _on_call(self, call: Call) -> None:
        config, add = self._config, self._sink.add
        self._shown = self._shown or (
            Handover(add, config.client_tools, config.tools, mark=self._mark(call))
            if config.request.drop_in
            else Preview(add, self._executor.call_ids, config)
        )
        self._shown.update(call)
        if call.written.closed and self._has_next:
            self._executor.start_early(call)

    def _mark(self, call: Call) -> str:
        """For the ids of a client's calls, where the run may keep something from that client."""
        config, reply = self._config, self._reply
        is_foreign = reply.author and reply.author.dialect != config.request.prompt.dialect
        may_hide = config.tools or (is_foreign and (reply.reasoning or call.extra))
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
        entry, author = history.reply_entry(reply), reply.author
        if entry["content"] or reply.calls or (author and author.has_own_output):
            self._progress.messages.append(author.signed(entry) if author else Message(entry))

    def _is_the_clients(self, name: str) -> bool:
        """A mere relay hands over every call, but for those that only an approval could run."""
        known = self._config.known_tools.get(name)
        is_relayed = not self._config.tools and not (known and known.tool.approval)
        return is_relayed or name in self._config.client_tools


def _instructed(messages: list[Message], instructions: list[Message]) -> list[Message]:
    """With `instructions` at the end of the system prompt."""
    if not instructions:
        return messages
    place = next((n for n, message in enumerate(messages) if not message.is_system), 0)
    return [*messages[:place], *instructions, *messages[place:]]
