"""One model call within a run: what it is asked, and where the parts of its reply go."""

from typing import TYPE_CHECKING

from gateway.dialects.base import ModelCall
from gateway.messages import Message
from gateway.streaming import history
from gateway.streaming.assembler import Assembler, Call
from gateway.streaming.shown_calls import Handover, Preview
from gateway.upstream.router import Target

if TYPE_CHECKING:
    from gateway.runs.run import Run

_CHARS_PER_TOKEN = 4


class _Offered:
    """The names of the server's tools and the client's, without copying either."""

    __slots__ = ("_run",)

    def __init__(self, run: "Run") -> None:
        self._run = run

    def __contains__(self, name: object) -> bool:
        return name in self._run.tools or name in self._run.client_tools


class Round:
    __slots__ = ("_announcer", "_run", "_target", "reader", "reply")

    def __init__(self, run: "Run", target: Target) -> None:
        self._run = run
        self._target = target
        self._announcer: Preview | Handover | None = None
        request, dialect = run.plan.request, target.connection.dialect
        max_calls = run.services.settings.limits.calls_per_round
        self.reply = Assembler(
            run.journal.add, self._on_call, run.call_ids, _Offered(run), max_calls
        )
        same_dialect = request.drop_in and request.prompt.dialect == dialect.name
        self.reader = dialect.reader(self.reply, request.prompt if same_dialect else None)

    def question(self) -> ModelCall:
        run, connection = self._run, self._target.connection
        request, dialect = run.plan.request, connection.dialect
        prompt = request.prompt
        if prompt.opaque and prompt.dialect != dialect.name:
            raise history.inexpressible(prompt.opaque, dialect.name)
        system = run.services.settings.system
        messages = history.fit(
            [
                *([Message({"role": "system", "content": system})] if system else ()),
                *prompt.instructions,
                *run.plan.history,
                *run.progress.messages,
            ],
            dialect=dialect.name,
            upstream=connection.name,
            is_fallback=self._target.is_fallback,
            legal_id=dialect.legal_id,
            foreign_id=dialect.foreign_id,
        )
        return ModelCall(
            prompt=prompt,
            model=self._target.model,
            messages=messages,
            server_tools=run.tools.declarations(dialect),
            first_round=run.progress.round == 1,
            # Only a call that is purely relayed gains nothing from streaming.
            stream=request.stream or bool(run.tools) or not self.reader.door,
            upstream=connection.settings,
        )

    def _on_call(self, call: Call) -> None:
        run = self._run
        if not self._announcer:
            self._announcer = (
                Handover(run.journal.add, run.client_tools, run.tools)
                if run.plan.request.drop_in
                else Preview(run.journal.add, run.call_ids, _Offered(run))
            )
        self._announcer.update(call)
        if call.written.closed and run.progress.round < run.max_rounds:
            run.executor.start_early(call)

    def complete(self) -> None:
        """The reply has ended cleanly: fix its calls, and add it to the history."""
        run, reply, connection = self._run, self.reply, self._target.connection
        reply.settle()
        if self._announcer:
            run.executor.confirm(reply.calls)
            announced = reply.calls
            if run.plan.request.drop_in:
                announced = [c for c in announced if self._is_the_clients(c.name)]
                run.progress.handed_over = [call.id for call in announced]
            self._announcer.finish(announced)
        entry = history.reply_entry(reply)
        if entry["content"] or reply.calls or self.reader.has_own_output:
            native = self.reader.native()
            run.progress.messages.append(
                Message(entry, connection.dialect.name, native, connection.name)
            )

    def _is_the_clients(self, name: str) -> bool:
        """A mere relay hands over every call, but for those that only an approval could run."""
        run = self._run
        registered = run.services.registry.tools.get(name)
        is_relayed = not run.tools and not (registered and registered.tool.approval)
        return is_relayed or name in run.client_tools

    def account(self) -> None:
        """Count what was said and used, however the call ended."""
        run, reply, progress = self._run, self.reply, self._run.progress
        progress.text += reply.text
        progress.refusal += reply.refusal
        progress.usage = history.add_usage(progress.usage, reply.usage)
        if reply.usage:
            progress.tokens_spent += reply.usage["total_tokens"]
        elif reply.has_output:  # a stream that is cut off reports nothing, but is not free
            sent = sum(len(message.text) for message in (*run.plan.history, *progress.messages))
            chars = sent + len(reply.text) + len(reply.reasoning)
            progress.tokens_spent += chars // _CHARS_PER_TOKEN + 1
        reply.release()
